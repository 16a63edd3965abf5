from benchmarks.sweep.stages import STAGES

import torchfeat


def test_the_speed_sweep_has_every_public_stage():
    public = [getattr(torchfeat, name) for name in torchfeat.__all__]
    stages = {each for each in public if isinstance(each, type) and issubclass(each, torchfeat.Stage)}
    assert stages - {type(part) for entry in STAGES.values() for part in entry.build().modules()} == {torchfeat.Stage}
