"""The prediction page, in Chromium and Firefox, against the real routes."""

import io
import threading
from contextlib import contextmanager
from dataclasses import replace

import httpx
import numpy as np
import pandas as pd
import pypdf
import pytest
import uvicorn
from playwright.sync_api import expect

import ray_micro
from ray_micro.serve.batching import predict_batch
from ray_micro.serve.monitoring import PredictionCounter
from ray_micro.serve.routes import create_app
from ray_micro.serve.settings import Settings, hash_token
from tests.browsers import download_file, launch_chromium
from tests.cluster import harness
from tests.serve.harness import list_texts, parse_prediction_counts, submit_form

TOKEN = "a-secret"
CLASSES = [
    f"Undifferentiated pleomorphic sarcoma of soft tissue, WHO type {k:03}" for k in range(12)
]
SAMPLES = ["<img src=x>", "=1+1", *(f"{'patient_' * 7}{i:09}" for i in range(22))]
GENES = [f"G{i}" for i in range(400)]
expect.set_options(timeout=60_000)


def simulate_samples(sample_count, seed):
    y = np.arange(sample_count) % 12
    X = np.random.default_rng(seed).normal(np.linspace(5, 11, 400), 0.5, (sample_count, 400))
    return pd.DataFrame(X + 3 * (np.arange(400) % 40 == y[:, None]), columns=GENES), y


@contextmanager
def serve_model(model, token_hash=None):
    """Serve `model` with uvicorn on loopback, and yield the URL."""

    async def predict_request(matrix):
        return predict_batch(model, [matrix])[0]

    app = create_app(
        model,
        Settings(model="/runs/sarcoma"),
        token_hash,
        predict_request,
        PredictionCounter(model),
    )
    port = harness.find_free_port()
    server = uvicorn.Server(uvicorn.Config(app, port=port, log_level="error", ws="none"))
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        harness.wait_until(lambda: server.started)
        yield f"http://127.0.0.1:{port}/"
    finally:
        server.should_exit = True
        thread.join()


@pytest.fixture(scope="module")
def model():
    X, y = simulate_samples(60, seed=0)
    labels = np.array(CLASSES)[y]
    return ray_micro.train(X, labels, method="ttest+ridge", folds=3, engine="local").model


@pytest.fixture(scope="module")
def url(model):
    with serve_model(model, hash_token(TOKEN.encode())) as url:
        yield url


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, url):
    """The loaded page. It must raise no JavaScript error, and make no external request."""
    page = browser.new_page()
    script_errors = []
    requested_urls = []
    page.on("pageerror", lambda error: script_errors.append(error))
    page.on("request", lambda request: requested_urls.append(request.url))
    page.goto(url)
    yield page
    page.close()
    assert not script_errors
    for requested_url in requested_urls:
        assert requested_url.startswith(("http://127.0.0.1", "blob:", "file:"))


@pytest.fixture(params=["page", "firefox_page"], ids=["chromium", "firefox"])
def any_page(request, url):
    page = request.getfixturevalue(request.param)
    page.goto(url)
    return page


def write_matrix(directory, frame, name="new.tsv"):
    path = directory / name
    frame.set_axis(SAMPLES[: len(frame)]).T.to_csv(path, sep="\t", index_label="gene")
    return path


def submit_files(page, files=None, token=TOKEN, selector="#files"):
    page.fill("#token", token)
    return submit_form(page, files, selector=selector)


def download_table(page):
    content = download_file(page, "#save-table")
    return pd.read_csv(io.BytesIO(content), sep="\t", dtype={"sample": str, "predicted": str})


def remove_whitespace(text):
    return "".join(text.split())


def extract_printed_pages(page):
    """Print `page` to a PDF, and return the text of each of its pages without whitespace."""
    pdf = pypdf.PdfReader(io.BytesIO(page.pdf()))
    return [remove_whitespace(pdf_page.extract_text()) for pdf_page in pdf.pages]


def has_horizontal_overflow(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    return page.evaluate("() => document.documentElement.scrollWidth") > width


def test_model_card_requires_token(page, url, model):
    for path in "", "docs", "openapi.json":
        public_text = httpx.get(url + path).text
        assert "sarcoma" not in public_text
        assert model.fingerprint not in public_text
    page.get_by_label("Access token").fill(TOKEN)
    page.get_by_role("button", name="Show the model").click()
    card = page.get_by_role("region", name="The model")
    for expected in (
        "Model: sarcoma",
        "Better than chance",
        "Balanced accuracy: 100.0% (95% CI",
        "chance level 8.3%",
        "predicts only these classes",
    ):
        expect(card).to_contain_text(expected)
    for expected in *CLASSES, model.fingerprint, model.metadata.trained:
        assert expected in card.inner_text()


def test_page_table_and_printout_include_every_sample(any_page, model, tmp_path):
    page = any_page
    X, y = simulate_samples(24, seed=1)
    X.iloc[23] = 7.0
    expected = model.classify(X, explain=True)
    assert submit_files(page, write_matrix(tmp_path, X)) == ""
    assert list_texts(page, "tbody td:first-child") == SAMPLES
    assert f"2 called {CLASSES[0]} (2 ok)" in page.inner_text("#counts")
    assert page.inner_text("#counts").endswith("1 refused.")
    assert f"{expected.why[0].genes[0].gene} = " in page.inner_text("tbody tr")
    assert "high, as in this class" in page.inner_text("tbody tr")
    assert "does not apply" not in page.inner_text("body")
    assert not has_horizontal_overflow(page, 390)
    assert not has_horizontal_overflow(page, 1280)

    table = download_table(page)
    assert list(table)[:4] == ["sample", "predicted", "status", "reason"]
    assert table["sample"].tolist() == [SAMPLES[0], "'=1+1", *SAMPLES[2:]]
    assert table.predicted[:23].tolist() == [CLASSES[k] for k in y[:23]]
    assert table.why[:23].tolist() == list(map(str, expected.why[:23]))
    assert list(table.filter(like="p_")) == [f"p_{name}" for name in CLASSES]
    np.testing.assert_allclose(table.filter(like="p_"), expected.probabilities, atol=1e-6)
    assert set(table.fingerprint) == {model.fingerprint}

    record_path = tmp_path / "record.html"
    record_path.write_bytes(download_file(page, "#save-record"))
    results_text = page.inner_text("#results")
    printouts = [extract_printed_pages(page)]
    page.goto(record_path.as_uri())
    assert not list_texts(page, "script, img, input")
    record_text = page.inner_text("#results")
    assert [line for line in results_text.splitlines() if line not in record_text] == [
        "Save the table",
        "Save the record",
        "Print",
    ]
    for printed_pages in *printouts, extract_printed_pages(page):
        table_pages = [text for text in printed_pages if "patient_" in text]
        assert len(table_pages) > 1
        assert all(f"sarcoma({model.fingerprint})" in text for text in table_pages)
        printout = "".join(printed_pages)
        for text in *SAMPLES, table.date[0]:
            assert remove_whitespace(text) in printout
        for class_name in CLASSES:
            assert printout.count(remove_whitespace(class_name)) >= 23


@pytest.mark.parametrize(
    ("file_names", "expected_samples", "expected_notices"),
    [
        (["P0/quant.sf", "P1/quant.sf"], ["P0", "P1"], []),
        (["P0/quant.sf", "P1/quant.sf", "Adams_T.sf"], ["P0", "P1"], ["Adams_T.sf"]),
        (["Adams_T.sf", "Baker_R.sf"], ["Adams_T", "Baker_R"], []),
    ],
)
def test_directory_is_read_as_by_predict(
    page, tmp_path, file_names, expected_samples, expected_notices
):
    X, _ = simulate_samples(len(file_names), seed=2)
    for name, values in zip(file_names, X.itertuples(index=False), strict=True):
        path = tmp_path / "run" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        columns = {"Length": 9, "EffectiveLength": 8, "TPM": values, "NumReads": 1}
        pd.DataFrame(columns, GENES).to_csv(path, sep="\t", index_label="Name")
        path.with_name("reads.bam").write_bytes(b"BAM\1")
    assert submit_files(page, tmp_path / "run", selector="#directory") == ""
    data = ray_micro.read_expression(tmp_path / "run", name="run")
    assert list_texts(page, "tbody td:first-child") == data.samples == expected_samples
    (skipped_note,) = (note for note in data.notes if note.code == "files_skipped")
    assert list_texts(page, "#notices li") == [skipped_note] * len(expected_notices)
    assert skipped_note in page.inner_text("#results")
    assert all(name in skipped_note for name in ("reads.bam", *expected_notices))
    assert "'TPM'" in page.inner_text("#notes")


def test_excluded_samples_have_notice_and_rows(page, tmp_path):
    X, _ = simulate_samples(24, seed=3)
    X = X.astype(object)
    X.iloc[12:] = "#DIV/0!"
    submit_files(page, write_matrix(tmp_path, X))
    assert page.inner_text("#counts").startswith("Of 24 samples")
    assert page.inner_text("#counts").endswith("12 excluded.")
    assert "a result for 12 of 24 samples" in page.inner_text("#progress")
    (notice,) = list_texts(page, "#notices li")
    table = download_table(page)
    excluded = table[table.status == "excluded"]
    assert excluded["sample"].tolist() == SAMPLES[12:]
    assert set(excluded.reason) == set(table.notices) == {notice}


def test_unmatched_genes_give_one_notice_and_no_results(page, tmp_path):
    X, _ = simulate_samples(10, seed=3)
    submit_files(page, write_matrix(tmp_path, X.add_prefix("other")))
    (notice,) = list_texts(page, "#notices li")
    assert notice.startswith("10 samples were refused")
    assert "a result for 0 of 10 samples" in page.inner_text("#progress")
    assert page.inner_text("#results").count("The model needs") == 1
    assert "gene map" not in page.inner_text("#results")


def test_training_accuracy_does_not_apply_to_other_or_adapted_lab(page, lab_samples, tmp_path):
    def simulate_lab(lab, sample_count, seed):
        X, y = lab_samples(lab, n=sample_count, seed=seed)
        return pd.DataFrame(X).add_prefix("G"), y

    model = ray_micro.train(*simulate_lab(1, 60, 0), method="ridge", folds=3, engine="local").model
    for served_model, lab, sample_count, next_step in (
        (model, 2, 1, "ray-micro adapt"),
        (model, 2, 20, "ray-micro adapt"),
        (model, 1, 20, None),
        (model.adapt(*simulate_lab(2, 20, 2)), 2, 20, "accuracy after adaptation"),
    ):
        with serve_model(served_model) as url:
            page.goto(url)
            submit_form(page, write_matrix(tmp_path, simulate_lab(lab, sample_count, 1)[0]))
        estimate = page.inner_text("#estimate")
        assert ("before adaptation" in estimate) == (served_model is not model)
        assert ("does not apply" in estimate) == bool(next_step)
        if next_step:
            notice = list_texts(page, "#notices li")[-1]
            assert notice.startswith("The training accuracy does not apply")
            assert next_step in notice
            assert download_table(page).notices.str.contains(notice, regex=False).all()
            assert b"does not apply to the results" in download_file(page, "#save-record")


def test_threshold_and_new_cohort_estimate_are_stated(page, lab_samples, tmp_path):
    labs = [lab_samples(lab, shift=0.1, offsets=0.1, labels="01") for lab in range(3)]
    X = pd.DataFrame(np.vstack([X for X, _ in labs])).add_prefix("G")
    y = np.concatenate([y for _, y in labs])
    options = {"positive": "1", "sensitivity": 0.95, "prevalence": 0.05, "folds": 3}
    batches = np.repeat(["a", "b", "c"], 40)
    model = ray_micro.train(X, y, method="ridge", batches=batches, engine="local", **options).model
    with serve_model(model) as url:
        page.goto(url)
        submit_form(page, write_matrix(tmp_path, X[:8]))
    estimate = model.metadata.primary_estimate
    assert page.inner_text("#estimate").startswith(
        f"Balanced accuracy in a new cohort: {estimate['value']:.1%}"
    )
    assert "95% prediction interval" in page.inner_text("#estimate")
    table = download_table(page)
    assert ((table.p_1 >= table.threshold) == (table.predicted == "1")).all()
    assert ((table.predicted == "1") & (table.p_0 > 0.5)).any()
    for row, text in zip(table.itertuples(), list_texts(page, "tbody tr"), strict=True):
        comparison = "reaches" if row.predicted == "1" else "is below"
        assert f"1 {comparison} its threshold of {row.threshold:.3g}" in text


def test_scale_control_converts_ct_values(page, url, tmp_path):
    X, y = simulate_samples(12, seed=6)
    path = write_matrix(tmp_path, 40 - X)
    submit_files(page, path)
    assert 'with the Scale "qPCR Ct"' in page.inner_text("#results")
    page.select_option("#scale", label="qPCR Ct")
    submit_files(page)
    expected = [CLASSES[k] for k in y]
    assert download_table(page).predicted.tolist() == expected

    body = {"genes": GENES, "values": (40 - X).to_numpy().tolist()}
    with httpx.Client(base_url=url, headers={"Authorization": f"Bearer {TOKEN}"}) as client:
        records = client.post("predict?scale=ct", json=body).json()["predictions"]
        assert [record["predicted"] for record in records] == expected
        assert client.post("predict?scale=cycles", json=body).status_code == 422


@pytest.mark.parametrize("task", ["regression", "survival"])
def test_page_shows_and_saves_scalar_outputs(page, task, tmp_path):
    X, _ = simulate_samples(106, seed=7)
    rng = np.random.default_rng(0)
    signal = rng.normal(size=106)
    X.iloc[:, 20:40] += signal[:, None]
    X.iloc[105] = 7.0
    target = {"target": 10 + signal[:100] + rng.normal(0, 0.3, 100)}
    if task == "survival":
        target = {
            "time": rng.exponential(np.exp(-2 * signal[:100])),
            "event": rng.random(100) < 0.8,
        }
    model = ray_micro.train(X[:100], folds=3, engine="local", **target).model
    expected = model.classify(X[100:]).to_frame()
    with serve_model(model) as url:
        page.goto(url)
        assert submit_form(page, write_matrix(tmp_path, X[100:])) == ""
        counts = parse_prediction_counts(httpx.get(f"{url}metrics"))
    assert sum(counts.values()) == 6
    assert f"{model.metadata.primary_estimate['value']:.3f} (95% CI" in page.inner_text("#estimate")
    assert page.inner_text("#counts").endswith("1 refused.")
    assert not has_horizontal_overflow(page, 390)
    table = pd.read_csv(io.BytesIO(download_file(page, "#save-table")), sep="\t")
    assert list(table)[:6] == ["sample", *expected]
    pd.testing.assert_frame_equal(
        table[model.task.output_columns],
        expected[model.task.output_columns].reset_index(drop=True),
        rtol=1e-4,
    )
    for score, text in zip(table.iloc[:5, 1], list_texts(page, "tbody tr"), strict=False):
        assert (f"{score:.2f} risk score" if task == "survival" else f"{score:.4g}") in text
        assert "high, which raises" in text or "low, which lowers" in text


def test_token_and_file_errors_show_actionable_alerts(page, tmp_path):
    alert = page.get_by_role("alert")
    path = tmp_path / "new.tsv"
    path.write_text("gene\ta\nG1\t1\nG2\toops\nG3\t2\n")
    for token, cause in (
        ("wrong", "missing or invalid"),
        ("a\u2013b", "long dash"),
        (TOKEN, "line 3"),
    ):
        submit_files(page, path, token)
        expect(alert).to_contain_text(cause)
        expect(page.locator("table")).to_be_hidden()
    X, _ = simulate_samples(2, seed=4)
    write_matrix(tmp_path, X)
    submit_files(page)
    expect(alert).to_contain_text(
        "new.tsv has changed or moved since you selected it. Select it again."
    )
    submit_files(page, path)
    expect(page.locator("tbody tr")).to_have_count(2)


def test_chance_level_model_shows_verdict_and_notice(browser, tmp_path):
    X, _ = simulate_samples(40, seed=5)
    labels = np.random.default_rng(1).permutation(40) % 2
    model = ray_micro.train(X, labels, method="ridge", folds=4, engine="local").model
    with serve_model(model) as url:
        page = browser.new_page()
        page.goto(url)
        expect(page.locator("#verdict")).to_contain_text("No better than chance")
        page.get_by_label("Expression files").set_input_files(write_matrix(tmp_path, X[:3]))
        page.get_by_role("button", name="Classify").click()
        expect(page.get_by_role("list", name="Notices")).to_contain_text("Do not rely on its calls")
        page.close()


def test_version_2_model_leads_with_stored_new_cohort_estimate(page, model):
    new_batch = {"balanced_accuracy": 0.7, "interval": [0.6, 0.8]}
    record = model.metadata.cross_validation | {"new_batch": new_batch}
    metadata = replace(model.metadata, primary_estimate=None, cross_validation=record)
    with serve_model(replace(model, metadata=metadata)) as url:
        page.goto(url)
        expect(page.locator("#estimate")).to_contain_text("in a new cohort: 70.0% (95% CI 60.0%")
