import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
# The name is not ours on PyPI, so pip would find nothing there, or a stranger's package.
BY_OUR_NAME = re.compile(r"shardprep\[|install\s+(-\S+\s+)*['\"]?shardprep\b")


def test_no_message_or_page_says_to_install_the_package_by_its_name():
    patterns = ("*.md", "docs/**/*.md", "src/**/*.py", "scripts/**/*.py")
    paths = [path for pattern in patterns for path in ROOT.glob(pattern)]
    assert ROOT / "README.md" in paths
    assert [path for path in paths if BY_OUR_NAME.search(path.read_text())] == []
