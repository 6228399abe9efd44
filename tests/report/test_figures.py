"""The SVG files, on their own: without a caption, and outside a browser."""

import shutil
import subprocess
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest

from ray_micro.report.classification.accuracy_figures import draw_assessment_figures
from ray_micro.report.classification.study_figures import HEATMAP_COLORS, MISSING_VALUE_COLOR
from ray_micro.report.figures import draw_training_figures


def parse_figures(run):
    return {
        figure.name: ElementTree.fromstring(figure.svg) for figure in draw_training_figures(run)
    }


def test_legends_name_every_line(full_run, many_class_run):
    figures = parse_figures(full_run)
    assert {"An outer fold", "All samples"} <= set(figures["swarm"].itertext())
    assert {"Other classes", "Chance"} <= set(parse_figures(many_class_run)["roc"].itertext())
    for name, figure in figures.items():
        if dashed_lines := figure.findall("*[@stroke-dasharray='4 3']"):
            elements = list(figure)
            label = elements[elements.index(dashed_lines[-1]) + 1]  # follows its key in the legend
            assert label.text, name


def test_confusion_caption_counts_refused_samples(full_run):
    evaluation = full_run.assessment.evaluation
    confusion = np.array(evaluation.confusion)
    confusion[0, 0] -= 2
    assessment = replace(full_run.assessment, evaluation=replace(evaluation, confusion=confusion))
    (figure, *_) = draw_assessment_figures(assessment)
    assert "Refused, and so not shown: 2." in figure.caption


def test_heatmap_distinguishes_missing_from_average_values(full_run):
    z_scores = np.zeros_like(full_run.signature.values)
    z_scores[:3, 0] = np.nan
    run = replace(full_run, signature=replace(full_run.signature, values=z_scores))
    heatmap = parse_figures(run)["heatmap"]
    cell_counts = {
        path.get("stroke"): path.get("d").count("M") for path in heatmap.findall("{*}path")
    }
    assert cell_counts[MISSING_VALUE_COLOR] == 3
    assert MISSING_VALUE_COLOR not in HEATMAP_COLORS
    assert "Missing" in heatmap.itertext()
    assert "Missing" not in parse_figures(full_run)["heatmap"].itertext()


@pytest.mark.skipif(not shutil.which("rsvg-convert"), reason="rsvg-convert is not on PATH")
def test_librsvg_renders_text_and_shapes_of_every_figure(full_run):
    def render_figure(elements):
        figure[:] = elements
        document = ElementTree.tostring(figure)
        process = subprocess.run(["rsvg-convert"], input=document, capture_output=True, check=True)
        assert not process.stderr
        return process.stdout

    for name, figure in parse_figures(full_run).items():
        elements = list(figure)
        shapes = [element for element in elements if not element.tag.endswith("text")]
        background = elements[:2]
        assert len(set(map(render_figure, (elements, shapes, background)))) == 3, name
