"""The commands of the manual's recipes, as a shell would split them."""

import shlex

from tests.support.pages import code_blocks


def commands(recipe, holding, places=None):
    """Return the words of each command, in the recipe's one block that has the text `holding`.

    `places` maps paths of the page, such as "$HOME/toolkit", to the test's own.
    """
    (block,) = (each for each in code_blocks(f"recipes/{recipe}.md", "sh") if holding in each)
    lines = [shlex.split(line, comments=True) for line in block.replace("\\\n", "").splitlines()]
    for printed, path in (places or {}).items():
        lines = [[word.replace(printed, str(path)) for word in words] for words in lines]
    return lines
