"""Scoring a model."""

from descant.cli.options import Beam, Device, Json, Manifest, Method, Model, TrustTask, print_figures, search_overrides


def evaluate(
    model: Model,
    manifest: Manifest,
    json: Json = False,
    method: Method = None,
    beam: Beam = None,
    device: Device = None,
    trust_task: TrustTask = False,
) -> None:
    """Score a model on a manifest. Error rates are in percent."""
    from descant import api

    loaded = api.load(model, search_overrides(method, beam), device=device, trust_task=trust_task)
    print_figures(loaded.evaluate(manifest), json)
