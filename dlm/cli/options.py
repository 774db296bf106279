"""The command line's grammar. It imports nothing heavy, so that help is instant."""

import argparse
from collections.abc import Collection
from dataclasses import fields
from typing import NoReturn

from dlm import __version__
from dlm.comparison.trial import SPLITS, USUAL_ETAS
from dlm.jobs.run import Run
from dlm.support.errors import InputError

EXAMPLES = {
    "compare": """dlm compare loans.csv --target risk             ELBO or DLM on your data?
  dlm compare loans.csv --target risk --dry-run   how the file is read
  dlm compare photos/ --network models:build --slurm""",
    "predict": "dlm predict loans-risk-comparison new.csv --output risks.csv",
    "run": """dlm run obs1 --dataset digits                   ELBO against DLM, with a verdict
  dlm run obs1 --dataset loans.csv --target risk  the same on your table
  dlm run all --scale paper --dry-run             what is missing, and its cost
  dlm run all --scale paper --slurm --partition gpu""",
    "train": """dlm train --objective dlm --json
  dlm train --dataset cifar10 --network preresnet20 --seed 1
  dlm train --dataset photos/ --network models:build""",
    "claims": """dlm claims
  dlm claims --scale paper --json""",
    "export": "dlm export --dataset cifar10 --kind run --output records.csv",
    "page": "dlm page runs/obs2-dataset-svhn.ipynb",
}
RUN_FIELDS = [field.name for field in fields(Run)]
STUDY_FIELDS = ["dataset", "network", "scale", "epochs", "target", "task", "flip"]  # a whole study shares these


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see '{self.prog} --help'")


def parser() -> Parser:
    style = argparse.RawDescriptionHelpFormatter
    top = Parser(
        prog="dlm",
        description="Direct loss minimization against the ELBO in Bayesian neural networks.",
        epilog="examples:\n  " + "\n  ".join(text.partition("\n")[0] for text in EXAMPLES.values()),
        formatter_class=style,
    )
    top.add_argument("--version", action="version", version=__version__)
    commands = top.add_subparsers(dest="command", required=True)

    def command(name: str, about: str) -> Parser:
        epilog = f"examples:\n  {EXAMPLES[name]}"
        return commands.add_parser(name, help=about, description=about, epilog=epilog, formatter_class=style)

    _add_comparing(command("compare", "compare the objectives on your data, and save a report and the best model"))

    predict = command("predict", "predict new rows or images with the model that compare saved")
    predict.add_argument("model", metavar="DIR", help="the folder that compare wrote")
    predict.add_argument("new", metavar="NEW", help="a table, an .npz or a folder of images")
    predict.add_argument("--output", "-o", help="a CSV file; default: standard output")
    predict.add_argument("--id", metavar="COLUMN", help="copy this column, to tell the rows apart")
    predict.add_argument(
        "--keep", action="append", default=[], metavar="A,B", help="accept these columns, however unlike training's"
    )
    predict.add_argument("--network", help="allow the import of this module:function, for a model trained elsewhere")

    run = command("run", "train what a study lacks, and print its verdicts")
    run.add_argument("study", help="a chapter's name, such as obs1 or c3_bounded; all, for one scale; or campaign")
    _add_run_fields(run, STUDY_FIELDS)
    run.add_argument("--seeds", help="3 means seeds 0, 1 and 2; a list such as 3,4 names them; default: the study's")
    run.add_argument("--objective", help="package.module:function, trained as a third run beside ELBO and DLM")
    _add_launching(run)
    _add_slurm(run)

    train = command("train", "train one run, by default on the digits, and print its scores")
    _add_run_fields(train, RUN_FIELDS)
    train.add_argument("--json", action="store_true", help="print the record alone")
    _add_launching(train)

    claims = command("claims", "print the verdict on each of the paper's claims")
    _add_run_fields(claims, STUDY_FIELDS)
    claims.add_argument("--json", action="store_true", help="print a list of objects")
    claims.add_argument("--questions", action="store_true", help="list our own questions in place of the paper's")
    claims.add_argument("--parts", action="store_true", help="show each inequality with its numbers")

    export = command("export", "write the records as one tidy CSV")
    export.add_argument("--output", "-o", help="default: standard output")
    for name in "dataset", "network", "scale":
        export.add_argument(f"--{name}", help=f"only the records with this {name}")
    export.add_argument("--kind", help="only the records of this kind: run, or a measurement such as path")

    page = command("page", "turn a chapter that papermill ran into a page of the book, and print its path")
    page.add_argument("notebook", help="the file that papermill wrote")
    return top


def _add_comparing(command: Parser) -> None:
    add = command.add_argument
    add("data", metavar="DATA", help="a table, an .npz, or a folder with a subfolder of images for each class")
    _add_run_fields(command, ["target", "task", "network"])
    add("--drop", action="append", default=[], metavar="A,B", help="columns that are not inputs")
    add("--keep", action="append", default=[], metavar="A,B", help="columns to take exactly as written")
    add(
        "--group",
        metavar="COLUMN",
        help="keep rows that share its value together, or none; default: an ID, or a dropped column that leaks",
    )
    add(
        "--time",
        metavar="COLUMN",
        help="test on later rows than those trained on, or none; default: a date column that the target follows",
    )
    add("--test", metavar="FILE", help="test on this data, which is never trained on")
    add("--save", metavar="MODEL", help="an objective, linear or plain; default: the best on validation rows")
    add("--objectives", default="elbo,dlm", help="elbo, dlm, power or module:function; default: %(default)s")
    add(
        "--etas",
        default=",".join(f"{eta:g}" for eta in USUAL_ETAS),
        help="KL weights to choose from; default: %(default)s",
    )
    add("--splits", default=SPLITS, help="default: %(default)s")
    add("--steps", help="of each fit, at most; default: 1200 for a small table, 400 for a few images")
    add("--scale", default=Run.scale, help="sets the network's width and the images' size; default: %(default)s")
    add("--output", "-o", metavar="DIR", help="for report.html and the model; default: DATA-TARGET-comparison")
    add("--json", action="store_true", help="print one object, and all else on standard error")
    _add_launching(command, choose_arithmetic=False)
    _add_slurm(command)


def _add_run_fields(command: Parser, names: Collection[str]) -> None:
    """A flag for each of these fields of Run, which checks their values. Apart from the scale, unset means None."""
    for field in fields(Run):
        if field.name not in names:
            continue
        flag, about = "--" + field.name.replace("_", "-"), field.metadata["about"]
        if field.type is bool:
            command.add_argument(flag, action="store_true", default=None, help=about)
        elif field.name == "parent":
            command.add_argument(flag, choices=["elbo", "dlm"], help=about)
        elif field.default in (None, "") or field.name == "dataset":  # a study has data sets of its own
            command.add_argument(flag, help=about)
        else:
            command.add_argument(flag, help=f"{about}; default: {field.default}")
    command.set_defaults(scale=Run.scale)


def _add_launching(command: Parser, *, choose_arithmetic: bool = True) -> None:
    add = command.add_argument_group("launching").add_argument
    add("--retrain", action="store_true", help="ignore stored records, and train in a fresh folder")
    add("--dry-run", action="store_true", help="train nothing, and say what there is to do")
    add("--budget", help="stop after about this long, such as 90s, 20m or 8h; the same command resumes")
    add("--workers", help="jobs at a time; default: one for each GPU, or else each core")
    add("--threads", default=1, help="CPU threads of each worker; default: 1")
    add("--device", default="auto", help="cpu, cuda or cuda:N; default: auto, a GPU if one works")
    if not choose_arithmetic:
        command.set_defaults(precision="float32", no_compile=True)
        return
    add(
        "--precision",
        default="auto",
        help="float32 or bfloat16; default: auto, bfloat16 at the paper scale if the hardware has it",
    )
    add("--no-compile", action="store_true", help="on a GPU, run everything eagerly")


def _add_slurm(command: Parser) -> None:
    add = command.add_argument_group("Slurm").add_argument
    add("--slurm", action="store_true", help="submit each job to Slurm")
    add("--partition", help="default: the cluster's")
    add("--time-limit", default="4h", help="of each job, which then resumes in a new one; default: 4h")
    add("--sbatch", action="append", default=[], metavar="NAME=VALUE", help="any sbatch option, such as mem=16G")
