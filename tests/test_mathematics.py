"""Each method against its definition, or against scikit-learn."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn import covariance, ensemble, neighbors, svm
from sklearn.metrics import roc_auc_score

import anodetect
from anodetect.data.source import Samples
from anodetect.detectors import registered
from anodetect.detectors.drocc import onto_annulus
from anodetect.detectors.hull import hull_distance
from anodetect.detectors.neighbours import Bank, TreeBank
from anodetect.detectors.nl_invs import count_invariants
from anodetect.detectors.vpn import VolumePreservingNetwork
from anodetect.trainer import trainer_on

RNG = np.random.default_rng(0)
MIXING = RNG.normal(size=(6, 6))
TRAIN, TEST = (RNG.normal(size=(n, 6)).dot(MIXING).astype(np.float32) * scale for n, scale in ((400, 1), (50, 1.5)))


def learned(name, z=TRAIN, **keys):
    """Fitted on exactly these rows, as they are."""
    torch.manual_seed(0)
    data = anodetect.DataModule.of(z, columns=[str(i) for i in range(z.shape[1])])
    train, form = Samples(data.source, np.arange(len(z))), data.splits.form
    form = replace(form, columns=[replace(column, median=0.0) for column in form.columns])
    splits = replace(data.splits, train=train, is_validation=np.zeros(len(z), bool), form=form)
    data.divided = lambda is_cross: splits
    detector = registered()[name].load()(scaling="none", **keys)
    with trainer_on(torch.device("cpu"), [], limit_val_batches=0) as trainer:
        trainer.fit(detector, data)
    return detector.requires_grad_(False)


def scores(detector, z=TEST):
    return detector.score(torch.tensor(z)).numpy()


@pytest.mark.parametrize("k", [1, 2, 20])
def test_knn_matches_scikit_learn(k):
    train = np.vstack([TRAIN, TRAIN[:50], TRAIN[:50]])
    expected = neighbors.NearestNeighbors(n_neighbors=k).fit(train).kneighbors(TEST)[0].mean(1)
    assert scores(learned("knn", train, k=k)) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("k", [2, 20])
def test_lof_matches_scikit_learn(k):
    expected = -neighbors.LocalOutlierFactor(n_neighbors=k, novelty=True).fit(TRAIN).score_samples(TEST)
    assert scores(learned("lof", k=k)) == pytest.approx(expected, rel=1e-4)


def test_iforest_matches_scikit_learn():
    expected = -ensemble.IsolationForest(random_state=0).fit(TRAIN).score_samples(TEST)
    assert scores(learned("iforest")) == pytest.approx(expected, rel=1e-6)


def test_ocsvm_matches_scikit_learn():
    detector = learned("ocsvm")
    expected = svm.OneClassSVM(nu=0.1, gamma=float(detector.gamma)).fit(TRAIN).score_samples(TEST)
    assert np.exp(-scores(detector)) == pytest.approx(expected / (0.1 * len(TRAIN)), rel=1e-5)


def test_mahalanobis_matches_scikit_learn():
    expected = covariance.EmpiricalCovariance().fit(TRAIN.astype(float)).mahalanobis(TEST)
    assert scores(learned("mahalanobis", shrinkage=0)) == pytest.approx(expected, rel=1e-5)


def test_mahalanobis_survives_a_singular_covariance():
    train, test = (np.hstack([z, z[:, :1], np.zeros_like(z[:, :1])]) for z in (TRAIN, TEST))
    detector = learned("mahalanobis", train, shrinkage=0)
    assert scores(detector, test) == pytest.approx(scores(learned("mahalanobis", shrinkage=0)), rel=1e-4)
    test[:, -1] = 0.01
    assert 1e4 < scores(detector, test).min() < np.inf


def test_search_is_exact_among_far_tight_clusters_and_across_blocks():
    generator = torch.Generator().manual_seed(0)
    points = 1000 * torch.randn(3, 8, generator=generator).repeat(1000, 1) + 0.05 * torch.randn(
        3000, 8, generator=generator
    )
    bank = Bank()
    bank.fit(points[:2900])
    expected = torch.cdist(bank.centred(points[2900:]).double(), bank.points[:2900].double()).topk(3, largest=False)
    assert bank.search(points[2900:], 3)[0].numpy() == pytest.approx(expected.values.numpy(), rel=1e-4)


def test_the_tree_finds_what_the_matrix_product_does_also_after_another_fit():
    tree, bank, random = TreeBank(), Bank(), torch.Generator().manual_seed(0)
    for _ in range(2):
        points, queries = (torch.randn(n, 4, generator=random) for n in (3000, 200))
        tree.fit(points), bank.fit(points)
        assert all(map(torch.equal, tree.search(queries, 5), bank.search(queries, 5))) and tree.tree_of


def test_tied_neighbours_do_not_depend_on_the_batch():
    grid = np.random.default_rng(0).integers(4, size=(1500, 6)).astype(np.float32)
    detector = learned("lof", grid[:1400], k=3)
    assert np.concatenate([scores(detector, row[None]) for row in grid[1400:]]) == pytest.approx(
        scores(detector, grid[1400:])
    )


def test_hull_distance_is_to_the_plane_through_the_neighbours():
    points = torch.tensor([[0.0, 0, 0], [1, 0, 0], [0, 1, 0]])
    distance = hull_distance(torch.tensor([[2.0, 2, 0.5]]), points, torch.tensor([[0, 1, 2]]), ridge=1e-5)
    assert float(distance) == pytest.approx(0.5, rel=1e-3)


@pytest.mark.parametrize(("width", "rotated"), [(2, 64), (7, 64), (7, 3), (12, 4)])
def test_network_inverts_and_preserves_volume(width, rotated):
    torch.manual_seed(0)
    network, z = VolumePreservingNetwork(width, 4, [16], rotated, "gelu").double(), torch.randn(5, width).double()
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter, std=0.4)
    assert not torch.allclose(network(z), z, atol=0.1)
    assert torch.allclose(network.inverse(network(z)), z)
    for row in z:
        assert float(torch.autograd.functional.jacobian(lambda r: network(r[None])[0], row).det()) == pytest.approx(1)


@pytest.mark.parametrize("couplings", [0, 4])
def test_the_network_starts_as_the_identity(couplings):
    network, z = VolumePreservingNetwork(133, couplings, [16], 32, "gelu"), torch.randn(5, 133)
    assert torch.equal(network(z), z)


@pytest.mark.parametrize("width", [133, 512])
def test_a_wide_network_mixes_all_coordinates_and_its_two_losses_differ(width):
    torch.manual_seed(0)
    network, z, k = VolumePreservingNetwork(width, 4, [16], 32, "gelu"), torch.randn(64, width), width // 4
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    assert (torch.func.jacrev(lambda row: network(row[None])[0])(z[0]) != 0).all()
    invariants, free = network(z).detach().split([k, width - k], 1)
    error = (network.inverse(torch.nn.functional.pad(free, (k, 0))).detach() - z).square().sum()
    assert abs(error / invariants.square().sum() - 1) > 0.1


def test_nl_invs_learns_a_curved_surface_in_many_dimensions():
    """The anomalies have the normal samples' mean and covariance, so no affine invariant tells them."""
    rng = np.random.default_rng(0)
    surface = np.sin(rng.uniform(-1, 1, (1800, 3)) @ rng.normal(0, 1.5, (3, 160)) + rng.uniform(0, 6, 160))
    surface = (surface + 0.1 * rng.normal(size=surface.shape)).astype(np.float32)
    gaussian = rng.multivariate_normal(surface.mean(0), np.cov(surface.T), 300).astype(np.float32)
    test, labels = np.vstack([surface[1500:], gaussian]), np.arange(600) >= 300
    trained, untrained = (learned("nl_invs", surface[:1500], score="plain", steps=steps) for steps in (300, 0))
    assert roc_auc_score(labels, scores(trained, test)) > 0.95 > 0.6 > roc_auc_score(labels, scores(untrained, test))


@pytest.mark.parametrize("steps", [0, 30])
def test_affine_invariants_are_mahalanobis(steps):
    detector = learned("nl_invs", couplings=0, invariants=6, score="plain", steps=steps)
    assert scores(detector) == pytest.approx(scores(learned("mahalanobis", shrinkage=0)), rel=1e-3)


def test_the_posters_rule_for_k():
    assert count_invariants(torch.tensor([0.5, 0.6, 0.8, 1.1, 97.0]), 0.02) == 3
    assert count_invariants(torch.tensor([40.0, 60.0]), 0.02) == 1
    assert count_invariants(torch.tensor([0.0, 40.0, 60.0]), 0.02) == 2


def test_nl_invs_learns_a_curve_that_has_no_linear_invariant():
    rng = np.random.default_rng(0)
    t = rng.uniform(-1, 1, (700, 1))
    arc = (np.hstack([t, 1.5 * t**2]) + 0.005 * rng.normal(size=(700, 2))).astype(np.float32)
    test = np.vstack([arc[500:], rng.uniform(arc.min(0), arc.max(0), (200, 2))]).astype(np.float32)
    trained, untrained = (learned("nl_invs", arc[:500], score="plain", steps=steps) for steps in (400, 0))
    labels = np.arange(400) >= 200
    assert roc_auc_score(labels, scores(trained, test)) > 0.93 > 0.7 > roc_auc_score(labels, scores(untrained, test))
    assert trained.explain(torch.tensor(arc)).abs().mean() < 0.03


def test_the_knn_term_is_optional():
    plain, both = (scores(learned("nl_invs", score=score, steps=0)) for score in ("plain", "default"))
    ratio = (both - plain) / scores(learned("knn", k=2))
    assert ratio.min() > 0 and ratio == pytest.approx(ratio[0], rel=1e-3)


def test_projection_onto_the_annulus():
    projected = onto_annulus(torch.tensor([[0.3, 0.4], [1.8, 2.4], [6.0, 8.0]]), radius=2, gamma=2)
    assert projected.numpy() == pytest.approx(np.array([[1.2, 1.6], [1.8, 2.4], [2.4, 3.2]]))


def test_drocc_ascends_to_more_convincing_negatives():
    detector = learned("drocc", steps=40)
    x = detector.standard(torch.tensor(TRAIN))
    climbed = detector.adversaries(x)
    detector.config = detector.config.model_copy(update={"ascent_steps": 0})
    assert detector.network(climbed).mean() < detector.network(detector.adversaries(x)).mean()
    lengths = (climbed - x).norm(dim=1) / detector.radius
    assert lengths.min() > 0.999 and lengths.max() < 2.001


@pytest.mark.parametrize("objective", ["one_class", "soft_boundary"])
def test_deep_svdd_contracts_without_biases(objective):
    trained, untrained = (
        learned("deep_svdd", objective=objective, score="plain", steps=s, pretraining=0) for s in (100, 0)
    )
    assert scores(trained, TRAIN).mean() < scores(untrained, TRAIN).mean() / 2
    assert not any("bias" in name for name, _ in trained.network.named_parameters())
    assert trained.centre.abs().min() >= 0.1


def test_the_plain_vae_score_is_the_squared_error():
    detector = learned("vae", score="plain", steps=20)
    assert scores(detector) == pytest.approx(detector.explain(torch.tensor(TEST)).square().mean(1).numpy())


@pytest.mark.parametrize(("name", "key"), [("anogan", "search_steps"), ("f_anogan", "steps"), ("cvae", "steps")])
def test_optimising_lowers_the_reconstruction_error(name, key, digits):
    quick = {"model.steps": 300, "model.lr": 0.004, "model.batch_size": 16} | (
        {} if name == "anogan" else {"model.score": "plain"}
    )
    errors = [
        anodetect.fit(digits[0][:200], name, overrides=quick | o).score(digits[0][200:260])
        for o in ({}, {f"model.{key}": 0})
    ]
    assert errors[0].mean() < 0.9 * errors[1].mean()


def test_ensemble_members_have_equal_say_whatever_their_scale():
    members = [{"name": "knn", "scaling": "none"}, "iforest", {"name": "drocc", "steps": 10}]
    small, large = (
        anodetect.fit(TRAIN * s, "ensemble", overrides={"model.members": members}).score(TEST * s) for s in (1, 1024)
    )
    assert small == pytest.approx(large, rel=1e-3)
