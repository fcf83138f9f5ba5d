"""From collections as their owners distribute them to a `datalist.json`; and phantoms."""
