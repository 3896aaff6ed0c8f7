"""Spreads the tests over the images, unless all are asked for."""

import os
import zlib

import pytest
from support.machine import IMAGES

pytest.register_assert_rewrite("support.judge")


def pytest_collection_modifyitems(config, items):
    if os.environ.get("BOOTSEAL_TEST_IMAGES") == "all":
        return

    def is_chosen(item):
        if "image" not in item.fixturenames:
            return True
        image = item.callspec.params["image"]
        if marker := item.get_closest_marker("images"):
            return image in (marker.args or IMAGES)
        return image == IMAGES[zlib.crc32(item.name.replace(image, "").encode()) % len(IMAGES)]

    config.hook.pytest_deselected(items=[item for item in items if not is_chosen(item)])
    items[:] = filter(is_chosen, items)


def pytest_configure(config):
    config.addinivalue_line("markers", "images(*names): runs on these, or on all, even if spread")
