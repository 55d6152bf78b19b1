"""Says whether a config fits a memory limit, and how. It needs no data and allocates no model."""

import argparse

import train
from train.cli._flags import add_shared, path
from train.common._outputs import json_file, page_file


def add_flags(parser: argparse.ArgumentParser) -> None:
    add_shared(parser, "config", required=True)
    add_shared(parser, "memory_limit")
    add_shared(parser, "devices")
    parser.add_argument(
        "--target", metavar="GPU", help="compile for a card that is not here, such as t4 or h100"
    )
    add_shared(parser, "data", help="take sizes from this data set, and make room for reading it")
    parser.add_argument(
        "--measure", action="store_true", help="also run a few steps, for observed memory and time"
    )
    parser.add_argument(
        "--full", action="store_true", help="also find the largest jobs, savings and other plans"
    )
    parser.add_argument(
        "--search_seconds",
        type=float,
        metavar="N",
        help="how long to look for what else fits (default: 600 with --full, or else 30)",
    )
    parser.add_argument("--json", type=path, metavar="FILE", help="also write the report here")
    parser.add_argument("--html", type=path, metavar="FILE", help="write the full report as a page")


def run(flags: argparse.Namespace) -> None:
    from train.common._console import say
    from train.reports._report import refusal
    from train.reports._terminal import print_report

    file = flags.json and json_file(flags.json, "--json", {"fits", "programs"})
    page = flags.html and page_file(flags.html, "--html", "memory report")
    report = train.plan(
        flags.config,
        overrides=flags.overrides,
        memory_limit=flags.memory_limit,
        data=flags.data,
        measure=flags.measure,
        devices=flags.devices,
        target=flags.target,
        explain=True,
        full=flags.full or flags.html is not None,
        search_seconds=flags.search_seconds,
    )
    if file:
        file.write_json(report.to_json())
    if page:
        page.write_text(report.to_html())
    if report.device == "CPU":
        say("These are a CPU's figures. A GPU's differ: add --target=t4, or another card.")
    if not report.fits:
        raise refusal(report)
    print_report(report)
    if report.advice is None:
        say("For the largest jobs, the smallest limit and further savings, add --full or --html.")
