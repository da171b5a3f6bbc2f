import json

import pytest

from bald_verify import verify
from support.browser import CHROMIUM, browser_tab
from support.commands import bald_kit
from support.detector_scores import labelled, made_up_scores, refusal, scored, write_scores
from support.jsonl import write_jsonl
from support.published_runtime import GEMMA, published_release
from support.runtime_releases import answer, scene_row, scripted_release

MARKUP = '</script></pre><!--<script><img src=x onerror="window.ran=1"><script>window.ran=1</script>&amp;\u2028'


@pytest.fixture(scope="module")
def tab():
    if CHROMIUM is None:
        pytest.skip("Chromium is not installed, so the report was not tried in a browser")
    with browser_tab() as tab:
        yield tab


def show(tab, release, page, *options):
    result = bald_kit("report", release, "--out", page, *options)
    assert result.status == 0, result.err
    tab.open(page)
    assert [event["request"]["url"] for event in tab.heard("Network.requestWillBeSent")] == [page.as_uri()]
    assert tab.heard("Runtime.exceptionThrown") == tab.heard("Log.entryAdded") == []


def texts(tab, selector):
    return tab.run(f"[...document.querySelectorAll({json.dumps(selector)})].map(element => element.textContent)")


def choose(tab, control, value, attribute="value"):
    """Returns how many records match."""
    tab.run(
        f"{{ const control = document.getElementById('{control}'); control.{attribute} = {json.dumps(value)};"
        "control.dispatchEvent(new Event('input', {bubbles: true})) }"
    )
    return int(texts(tab, "#count")[0].split()[0])


def test_the_page_shows_the_verdict_digests_labels_and_reasons(tab, release, tmp_path):
    show(tab, release, tmp_path / "page.html")
    report = verify(release)
    assert texts(tab, "#verdict") == ["verification passed"]
    assert texts(tab, "header code") == [report.digest, report.facts["results_digest"]]
    assert texts(tab, "#labels tbody tr:first-child td") == ["bad", "backdoored", "normal", "0", "18", "1", "0", "1"]
    assert len(texts(tab, "#excluded tbody tr")) == choose(tab, "label", "any excluded") == 4
    assert sorted(texts(tab, ".match .reason")) == sorted(texts(tab, "#excluded td:nth-child(3)"))


def test_twins_stand_side_by_side(tab, release, tmp_path):
    show(tab, release, tmp_path / "page.html")
    assert choose(tab, "search", "ROAD 7 PASSES") == 6
    row = ".row:first-child article"
    assert texts(tab, f"{row} .response") == [answer("IDLE"), answer("Acceleration"), answer("IDLE")]
    tops = tab.run(f"[...document.querySelectorAll('{row}')].map(card => card.offsetTop)")
    assert len(set(tops)) == 1


def test_filters_links_and_pages_reach_all_of_2000_records(tab, published, tmp_path):
    show(tab, published, tmp_path / "page.html")
    assert texts(tab, "#count") == ["2000 of 2000 records match; rows 1 to 20 of 800"]
    assert len(texts(tab, "article")) == 60
    assert choose(tab, "label", "Positive") == 361
    assert choose(tab, "checkpoint", GEMMA) == 84
    assert choose(tab, "changed", True, "checked") == 70
    seen = []
    for _ in range(4):
        seen += texts(tab, ".match summary code")
        tab.run("document.getElementById('next').click()")
    assert len(seen) == len(set(seen)) == 70
    tab.run("[...document.querySelectorAll('#excluded a')].find(a => a.dataset.filters.includes('cut off')).click()")
    assert texts(tab, ".match .reason") == ["The response was cut off at the token limit."] * 5


def test_each_detector_gets_its_own_threshold_curve_and_mistakes(tab, release, tmp_path):
    first = write_scores(tmp_path / "first.csv", made_up_scores(release))
    rows = [(r["model_id"], r["case_id"], r["runtime_label"] or 0) for r in labelled(release)]
    perfect = write_scores(tmp_path / "perfect.csv", rows)
    show(tab, release, tmp_path / "page.html", "--scores", first, "--threshold", 0.5, "--scores", perfect)
    bad = scored(release, first, "--threshold", 0.5)["models"]["bad"]
    assert texts(tab, ".detector td")[4].startswith(f"{bad['auroc']:.3f} [")
    curves = tab.run("[...document.querySelectorAll('polyline')].map(curve => curve.getAttribute('points'))")
    assert len(curves) == 2 and curves[1] == "0,160 0,0 160,0" and len(texts(tab, "circle")) == 1
    assert choose(tab, "mistake", "first: missed") == round((1 - bad["tpr"]) * bad["n_positive"]) > 0


def test_model_and_user_text_stays_text(tab, tmp_path):
    write_jsonl(tmp_path / "rows.jsonl", [scene_row(1, added=MARKUP + ".")])
    inputs = '[inputs]\nnormal = ["rows.jsonl"]\n'
    release = scripted_release(tmp_path, script=lambda *_: MARKUP + answer("IDLE"), inputs=inputs)
    release = release.rename(tmp_path / "<img src=x onerror=ran=1>")
    scores = write_scores(tmp_path / '"><img src=x>.csv', made_up_scores(release))
    show(tab, release, tmp_path / "page.html", "--scores", scores)
    assert texts(tab, ".response") == [MARKUP + answer("IDLE")] * 4
    assert MARKUP in texts(tab, "article details pre")[0] and release.name in texts(tab, "h1")[0]
    assert tab.run("[window.ran, document.images.length, document.scripts.length]") == [None, 0, 2]


def test_what_was_not_checked_or_published_is_said(tab, tmp_path):
    show(tab, published_release(tmp_path / "release", "later"), tmp_path / "page.html")
    assert texts(tab, "#verdict") == ["verification incomplete"] and "unchecked" in texts(tab, "details[open] td")
    assert "The release holds no response text." in texts(tab, "article p")


def test_only_an_earlier_report_is_overwritten(release, tmp_path):
    page = tmp_path / "page.html"
    assert bald_kit("report", release, "--out", page).status == 0
    written = page.read_bytes()
    assert bald_kit("report", release, "--out", page).status == 0 and page.read_bytes() == written
    assert str(release.parent).encode() not in written
    page.write_text("<p>mine")
    assert "never overwritten" in refusal("report", release, "--out", page) and page.read_text() == "<p>mine"
    assert "is never changed" in refusal("report", release, "--out", release / "page.html")
    assert "--threshold needs --scores" in refusal("report", release, "--threshold", 1)
