from kvstore_chaos.demos import isolation
from kvstore_chaos.demos.narration import Narrator


def test_each_anomaly_happens_and_is_then_stopped(make_cluster, tmp_path, capsys):
    isolation.run(make_cluster(nodes=1), Narrator(), tmp_path)
    output = capsys.readouterr().out
    assert (output.count("It happens at"), output.count("stops it")) == (5, 5)
