"""What a sweep prints and writes at its end."""

import yaml

from anodetect.cli.arguments import command
from anodetect.cli.plan import Plan
from anodetect.console import log
from anodetect.files import write_csv
from anodetect.runs.folder import RunFolder, subfolders


def summarise(plan: Plan, failures: dict[RunFolder, str]) -> int:
    """Returns the exit code."""
    from anodetect.cli.results import draw, how_to_sync, show
    from anodetect.report.summary import summary
    from anodetect.runs.results import read_results

    if (results := read_results(plan.out)).runs:
        write_csv(plan.out / "summary.csv", summary(results))
        show(results)
        devices = ", ".join(sorted({run.metrics["device"] for run in results.runs if "device" in run.metrics}))
        log.info(f"Every run's figures are in {plan.out / 'summary.csv'}")
        if devices:
            log.info(f"Device: {devices}")
        for figure in sorted(plan.out.glob("*/figure.png"))[:1]:
            log.info(f"The poster's figure is in {figure}")
        for url in [run.metrics["wandb_url"] for run in results.runs if run.metrics.get("wandb_url")][:1]:
            log.info(f"W&B: {url.rpartition('/runs/')[0]}")
        how_to_sync(plan.out)
    folders = subfolders(plan.out) if plan.is_search else [job.folder for job in plan.jobs]
    unscored = {run.path for run in results.runs if run.metrics["n_unscored"]}
    failed: dict[str, list[str]] = {}
    for folder in folders:
        error = failures.get(folder) or folder.error or (folder.finished and results.missing.get(folder.path.name))
        if folder.path in unscored:
            error = "Some test samples could not be scored: see the error column of scores.csv."
        if error:
            failed.setdefault(error, []).append(folder.path.name)
    for error, names in failed.items():
        log.error(f"error: {', '.join(names)} failed: {error}")
    if left := 0 if plan.is_search else sum(not folder.complete for folder in folders):
        log.error(
            f"{left} of {len(folders)} runs are unfinished. The same command with out={plan.out} does only those."
        )
    damaged = results.runs and plan.jobs[0].config["report"] and draw(results, plan.out)
    return int(bool(failed or left or damaged))


def announce_winner(plan: Plan, typed: list[str]) -> None:
    if not (file := plan.out / "optimization_results.yaml").exists():  # not every sweeper writes one
        return
    best, objective = yaml.safe_load(file.read_text(encoding="utf-8")), plan.jobs[0].config["objective"]
    keys = [f"{key.removeprefix('++')}={value}" for key, value in best["best_params"].items()]
    of_search = ("hydra", "-m", "--multirun", "objective=", "data.development=", *(f"{key}=" for key in plan.swept))
    others = [argument for argument in typed if not argument.lstrip("+").startswith(of_search)]
    log.info(f"The winner, with {objective} {best['best_value']:.4f} on the development split: {' '.join(keys)}")
    log.info(f"To train it and test it on the test set: {command([*others, *keys, 'hydra.mode=RUN'])}")
