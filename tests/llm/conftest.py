import pytest

from llm.engines import StandIn, add_folder, add_gguf


@pytest.fixture
def engine(tmp_path_factory):
    return StandIn(tmp_path_factory.mktemp("engine"))


@pytest.fixture
def serve(start, engine, repository, tmp_path):
    """Serves `repository` on the stand-in, with these settings."""

    def serve(*flags, settings="", env=None, **options):
        path = tmp_path / "settings.toml"
        path.write_text(settings)
        return start("serve", repository, "--config", path, *flags, env=engine.env | (env or {}), **options)

    return serve


@pytest.fixture(scope="module")
def shared_engine(tmp_path_factory):
    return StandIn(tmp_path_factory.mktemp("engine"))


@pytest.fixture(scope="module")
def server(module_start, module_repository, shared_engine):
    add_gguf(module_repository, "small", "one two three")
    add_folder(module_repository, "large", "a b c d e f g h i j k l m n o p q r s t")
    return module_start("serve", module_repository, env=shared_engine.env)
