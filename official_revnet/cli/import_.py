"""`revnet import`."""

import shlex
from collections.abc import Sequence

from official_revnet.cli import parsers, terminal
from official_revnet.files import staging
from official_revnet.jobs.arguments import to_path, to_path_or_url


def main(arguments: Sequence[str]) -> None:
    parser = parsers.new(
        "import",
        "Turns a run of Model Garden's own RevNet into a model directory.",
        "old_run runs/imported",
    )
    parser.add_argument("garden_model_dir", type=to_path_or_url, help="left unchanged")
    parser.add_argument("out", type=to_path, help="a new folder")
    options = parser.parse_args(arguments)
    with terminal.session() as console:
        staging.refuse_taken(options.out)
        from official_revnet import registry_imports  # noqa: F401
        from official_revnet.training import importing

        experiment, step = importing.import_run(options.garden_model_dir, options.out, console.warn)
        out = shlex.quote(str(options.out))
        console.say(
            f"Imported step {step}. Train further, or add --mode=eval, with:\n  revnet train "
            f"--experiment={experiment} --config_file={out}/params.yaml --model_dir={out}"
        )
