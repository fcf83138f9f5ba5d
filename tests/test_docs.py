"""Each page's commands, run as written and in order, on phantoms and with the presets and studies made tiny."""

import itertools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from data_prep.phantoms import colon_phantom, write_colon_phantoms
from lesionseg.remake.polyp import HEALTHY
from monai_ext.bundle_folder import read_preset
from monai_ext.files import write_json
from monai_ext.io.images import write_image
from monai_ext.io.video import VideoWriter
from monai_ext.io.volumes import write_volume
from tests.support import TINY_LUNG, TINY_POLYP, load, write_series

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    *sorted(ROOT.glob("docs/*.md")),
    *sorted(ROOT.glob("bundles/*/docs/*.md")),
]

#: What needs a network or never ends is checked as far as it can be. Other tests install, serve and download.
STAND_INS = r"""
set -eu
make() { command make --dry-run --directory "$ROOT" "$@" >/dev/null; }
pip() { :; }
hf() { test -f "$3/configs/metadata.json"; }
unzip() { python -m zipfile --extract "$1" .; }
torchrun() { command torchrun --standalone --local-addr 127.0.0.1 --nproc_per_node 2 "${@:3}"; }
lesionseg() {
  case $1 in
    label) python -c 'from lesionseg.cli import build_parser; build_parser().parse_args()' "$@" ;;
    download) command lesionseg "$@" --dry-run && cp -r COLLECTION "$3" ;;
    *) command lesionseg "$@" ;;
  esac
}
"""


def blocks(page):
    return re.findall(r"^ *```(sh|python|json)\n(.*?)^ *```", page.read_text(), re.DOTALL | re.MULTILINE)


def name(page):
    return page.relative_to(ROOT).as_posix()


def shrink(bundle, tiny):
    """The shipped weights' presets keep their networks."""
    presets = {name: read_preset(bundle, name) for name in load(bundle / "configs" / "presets.json")}
    train, shipped = (
        load(bundle / "configs" / "train.json"),
        presets[load(bundle / "configs/inference.json")["preset"]].copy(),
    )
    short = {"epochs": 1, "epoch_size": 4, "image_size": 64}
    for preset in presets.values():
        fits = all(preset.get(key) == shipped.get(key) for key in ("encoder", "width"))
        changes = short if fits else presets["lite"] | tiny | short
        preset |= {key: value for key, value in changes.items() if "@recipe" in str(train.get(key)) and key != "preset"}
    write_json(bundle / "configs" / "presets.json", presets)
    write_json(bundle / "configs" / "train.json", train | {"pretrained": False})
    for path in bundle.glob("studies/*.json"):
        study = load(path)
        write_json(path, study | {"variants": {study["reference"]: study["variants"][study["reference"]]}})


def lay_out_the_collections(root, lung_data):
    """Phantoms, where the recipes of the shipped weights look for the real data."""
    scans = sorted(path.name for path in lung_data.glob("images/*"))
    shares = {"lung/lung1": scans[:1], "lung/crops": scans[1:2], "more/lung/slabs": scans[2:3]}
    for folder, names in (shares | {"more/lung/whole": scans[3:6]}).items():
        for part, name in itertools.product(("images", "labels"), names):
            (root / folder / f"{part}Tr").mkdir(parents=True, exist_ok=True)
            shutil.copy(lung_data / part / name, root / folder / f"{part}Tr")
    (root / "more/lung/unlabelled").mkdir()
    shutil.copy(lung_data / "images" / scans[6], root / "more/lung/unlabelled")
    write_colon_phantoms(root / "polyp", 6)
    write_colon_phantoms(root / "more/polyp/other_hospital", 2)
    for number in itertools.chain(*HEALTHY.values()):
        write_image(root / f"more/polyp/polyp_free/seq{number}/a.png", colon_phantom(int(number), (72, 88), False)[0])


@pytest.fixture
def home(tmp_path, lung_data, polyp_data, chest):
    """A checkout with the files that the pages speak of."""
    shutil.copytree(ROOT / "bundles", tmp_path / "bundles")
    (tmp_path / "lesionseg_bundles").symlink_to(tmp_path / "bundles")
    (tmp_path / "benchmarks").symlink_to(ROOT / "benchmarks")
    shrink(tmp_path / "bundles" / "cpcatnet", TINY_LUNG)
    shrink(tmp_path / "bundles" / "sdaformer", TINY_POLYP)
    for source, target in ((lung_data.with_name("source"), "COLLECTION"), (polyp_data.with_name("source"), "POLYPS")):
        shutil.copytree(source, tmp_path / target)
    for target in ("predictions", "labels"):
        shutil.copytree(polyp_data / "labels", tmp_path / target)
    for folder in ("scans", "export"):
        write_series(tmp_path / folder, chest[0].voxels, (4, 4, 9), PatientID=folder)
    shutil.make_archive(tmp_path / "export", "zip", tmp_path / "export")
    write_volume(tmp_path / "ct.nii.gz", chest[0])
    write_image(tmp_path / "frames" / "a.png", colon_phantom(0)[0])
    with VideoWriter(tmp_path / "clip.mp4") as video:
        video.write(0, colon_phantom(0)[0])
    (tmp_path / ".venv" / "bin").mkdir(parents=True)
    (tmp_path / ".venv" / "bin" / "activate").touch()
    return tmp_path


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=name)
def test_a_pages_commands_run(page, home, lung_data, polyp_data, lung_run):
    script = STAND_INS
    for language, code in blocks(page):
        (home / f"block{len(script)}").write_text(code)
        run = {"sh": code, "python": f"python block{len(script)}\n", "json": f"cp block{len(script)} idea.json\n"}
        script += run[language].replace("https://example.org", home.as_uri())
    # A page that does not make these itself follows one that does.
    given = {"data/lung": lung_data, "data/polyp": polyp_data, "runs/cpcatnet": lung_run, "runs/other": lung_run}
    made = {"data/lung": "prepare lung", "data/polyp": "prepare polyp", "runs/cpcatnet": "run training"}
    for target, source in given.items():
        if made.get(target, "\0") not in script:
            shutil.copytree(source, home / target)
    if "lesionseg.remake" in script:
        lay_out_the_collections(home / "DATA", lung_data)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "PYTHONPATH": str(home), "ROOT": str(ROOT)}
    done = subprocess.run(["bash", "-xc", script], cwd=home, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_a_pages_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text()):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], link
