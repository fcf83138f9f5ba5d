PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
NNUNET := build/nnunet
BUNDLE := $(BIN)/python -m monai.bundle run

.PHONY: install demo test lint bench gpu

install: $(INSTALLED)

$(INSTALLED): setup.cfg pyproject.toml
	$(PYTHON) -m venv .venv
	$(if $(CPU),$(BIN)/pip install --quiet torch torchvision --index-url https://download.pytorch.org/whl/cpu)
	$(BIN)/pip install --quiet --editable '.[dev,download,export,label]'
	$(BIN)/pip install --quiet --no-deps monailabel==0.8.5
	touch $@

demo/data/datalist.json: | $(INSTALLED)
	$(BIN)/python -m data_prep.phantoms demo/phantoms
	$(BIN)/lesionseg prepare lung demo/phantoms/chest demo/data

demo/run/docs/README.md: | demo/data/datalist.json
	$(BUNDLE) training --config_file bundles/cpcatnet/configs/train.json --preset lite --pretrained false \
		--image_size 96 --epochs 5 --epoch_size 240 --dataset_dir demo/data --output_dir demo/run

demo: $(INSTALLED) demo/run/docs/README.md
	$(BUNDLE) evaluation --config_file demo/run/configs/evaluate.json --output_dir demo/evaluation
	$(BIN)/lesionseg segment demo/phantoms/chest/imagesTr/phantom_00.nii.gz demo/phantoms/colon/images -o demo/segment
	@echo
	@echo "Training curves:            demo/run/curves.png"
	@echo "Scores on unseen phantoms:  demo/evaluation/report.html"
	@echo "The two shipped models:     demo/segment/report.html"

test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadfile

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# nnU-Net has requirements of its own, so it gets an environment of its own.
$(NNUNET)/.installed:
	$(PYTHON) -m venv $(NNUNET)
	$(NNUNET)/bin/pip install --quiet nnunetv2
	touch $@

bench: $(INSTALLED) $(NNUNET)/.installed
	$(BIN)/python -m benchmarks --nnunet $(NNUNET)/bin/python

gpu: $(INSTALLED)
	$(BIN)/pytest -q tests/bundles/test_cuda.py
	$(BIN)/python -m benchmarks gpu --json results/bench-gpu.json
