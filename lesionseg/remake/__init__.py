"""How the shipped weights are made: `python -m lesionseg.remake BUNDLE DATA OUT`. See docs/weights.md."""
