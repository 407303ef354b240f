"""study.txt: the calibrations that a study's folder holds, each in a run folder of its own."""

from dataclasses import asdict, dataclass
from pathlib import Path

from hpcal.store.files import replacing
from hpcal.store.seals import glance, seal

INDEX = "study.txt"


@dataclass(frozen=True)
class Member:
    case: str
    curve: str  # the case, with the swept values that are no budget
    setting: str  # with all of them
    seed: int
    folder: str  # within the study's


@dataclass(frozen=True)
class StudyIndex:
    planned: dict[Member, int]  # runs
    reference: str | None  # a case


def is_study(path: Path) -> bool:
    return (path / INDEX).is_file()


def write_index(path: Path, index: StudyIndex) -> None:
    with replacing(path / INDEX) as temporary:
        temporary.write_text("".join(f"{member.folder}\n" for member in index.planned))
        members = [[asdict(member), runs] for member, runs in index.planned.items()]
        seal(temporary, {"members": members, "reference": index.reference})


def read_index(path: Path) -> StudyIndex:
    facts = glance(path / INDEX)
    return StudyIndex({Member(**own): runs for own, runs in facts["members"]}, facts["reference"])
