"""The curves on a run's page."""

from train.reports._page import _panels


def test_a_metric_shares_a_plot_with_its_validation_and_the_rates_share_one():
    names = ["learning_rate", "loss", "learning_rate/critic", "val_loss", "val_accuracy"]
    panels = _panels({name: [(1, 0.5)] for name in names})
    assert list(map(list, panels)) == [
        ["loss", "val_loss"],
        ["learning_rate", "learning_rate/critic"],
        ["val_accuracy"],
    ]
