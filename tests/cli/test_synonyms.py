import pytest

from clues.cli.main import main


@pytest.mark.parametrize(
    "words, advice",
    [
        ("setup", "did you mean init?"),
        ("Install", "did you mean init?"),
        ("check", "did you mean doctor?"),
        ("patch n1", "did you mean maintain?"),
        ("drain n1", "`clues poweroff` drains"),
        ("uninstall", "did you mean resume --all-on --wait?"),
        ("list", "did you mean status?"),
        ("user remove ana", "did you mean delete?"),
        ("doctr", "did you mean doctor?"),
        ("xyzzy", "`clues --help` lists the verbs"),
    ],
)
def test_a_word_that_is_no_verb_points_to_the_right_one(capsys, words, advice):
    with pytest.raises(SystemExit) as ending:
        main(words.split())
    assert ending.value.code == 2 and advice in capsys.readouterr().err


@pytest.mark.parametrize("options", ["--wait", "--all-on --force", "--all-on --wait --timeout 0"])
def test_options_of_resume_that_do_not_fit_are_refused(options):
    assert main(["resume", *options.split()]) == 2
