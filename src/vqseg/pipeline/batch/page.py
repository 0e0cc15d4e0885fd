"""A study's page: failures, then thumbnails in the order in which to check them."""

from collections.abc import Mapping
from itertools import accumulate, groupby
from statistics import fmean
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from vqseg.analysis.quality import NOVEL, failed, is_novel
from vqseg.analysis.report.html import picture_uri, write_page
from vqseg.analysis.report.privacy import anonymous
from vqseg.io.datasets.cases import Case
from vqseg.pipeline.batch.layout import REVIEW, TABLE, VOLUMES, Place
from vqseg.pipeline.batch.records import Record

if TYPE_CHECKING:
    from vqseg.pipeline.batch.summary import Study

EMBEDDED = 10_000_000  # bytes of thumbnails in the page; later ones load from their folders
WITHHELD = "(A message that may name a file is in the table only.)"
_SHOWN = {"mask_ml": "mask", "lesions_ml": "lesions"}  # volumes on a case's card


def write_study_page(
    study: "Study",
    cases: Mapping[str, Case],
    places: Mapping[str, Place],
    done: Mapping[str, Record],
) -> None:
    def card(name: str, is_embedded: bool) -> dict[str, Any]:
        picture, record = places[name].thumbnail, done[name]
        dice = {row["true_class"]: row["dice"] for row in record.rows if "dice" in row}
        notes = anonymous([*cases[name].notes, *record.notes], cases[name].files, WITHHELD)
        return {
            "name": name,
            "heading": heading(name),
            "picture": picture_uri(picture.read_bytes(), "jpeg")
            if is_embedded
            else f"./{quote(picture.relative_to(study.page.parent).as_posix())}",
            "volumes": {_SHOWN[key]: size for key, size in record.volumes.items() if key in _SHOWN},
            "figures": record.checks | ({"Dice": fmean(dice.values())} if dice else {}),
            "reasons": study.reasons(name),
            "notes": notes + [f"Set aside: {kept}." for kept in record.kept],
        }

    def heading(name: str) -> str:
        if is_novel(checks := study.checks[name]):
            return NOVEL
        if failed(checks):
            return "Failing a check"
        if "doubt" in checks:
            return "Most doubtful first"
        if name in study.outliers:
            return "Unlike the rest"
        return "The rest" if study.failures or study.reasons(study.ranking[0]) else "All cases"

    sizes = accumulate(places[name].thumbnail.stat().st_size for name in study.ranking)
    cards = [card(name, size < EMBEDDED) for name, size in zip(study.ranking, sizes, strict=True)]
    write_page(
        study.page,
        "pipeline/batch/study.html",
        title="Study overview",
        table=TABLE,
        volumes=VOLUMES if study.volumes else None,
        review=REVIEW,
        remarks=study.remarks,
        segmented=len(cards),
        failures={
            n: anonymous([cause], cases[n].files, WITHHELD)[0]
            for n, cause in study.failures.items()
        },
        groups=[(title, list(group)) for title, group in groupby(cards, lambda c: c["heading"])],
    )
