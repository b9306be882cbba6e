from tests.native.conftest import app, built

__all__ = ["app", "built"]
