SHELL := bash
PYTHON ?= python3

# The demo and the tests stay on this machine, and out of any robot's ROS domain.
IN_VENV := source .venv/bin/activate && \
	export ROS_AUTOMATIC_DISCOVERY_RANGE=LOCALHOST ROS_DOMAIN_ID=87 \
	$(if $(filter humble,$(ROS_DISTRO)),ROS_LOCALHOST_ONLY=1) &&

.PHONY: demo demo-servo test test-quick setup

demo: setup
	@mkdir -p out
	$(IN_VENV) gostop live --source sim --seconds 12 --max-tracks 16 --video out/demo.mp4 \
		--object box=139.2,96.2,66.7,66.7 --object-size 0.1,0.1

demo-servo: setup
	@mkdir -p out
	$(IN_VENV) gostop demo-servo --video out/servo.mp4 --plot out/servo.png

test: setup .venv/development.done
	$(IN_VENV) ruff check . && ruff format --check . && mypy && lint-imports && pytest

test-quick: setup .venv/development.done
	$(IN_VENV) pytest -m "not slow"

setup: .venv/kernels.done

.venv/bin/python:
	$(PYTHON) -m venv $(if $(ROS_DISTRO),--system-site-packages) .venv
	touch .venv/COLCON_IGNORE

.venv/ros.done: pyproject.toml package.xml CMakeLists.txt \
		$(wildcard msg/* srv/* config/* launch/*.py tools/*.*) | .venv/bin/python
	.venv/bin/python tools/set_up_venv.py ros
	@touch $@

.venv/kernels.done: .venv/ros.done $(shell find gostop_ros -name '*.py')
	.venv/bin/python tools/compile_kernels.py
	@touch $@

.venv/development.done: .venv/ros.done
	.venv/bin/python tools/set_up_venv.py development
	@touch $@
