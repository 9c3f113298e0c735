import asyncio

from kvstore_bench.load import ClosedLoop, Dataset
from kvstore_bench.messages import Messages
from kvstore_bench.systems.sagas import SagasOnce


def test_the_message_and_saga_workloads_do_work_that_checks_out(tmp_path):
    system, data = SagasOnce(tmp_path), Dataset(20)
    try:
        system.start()
        for workload in ClosedLoop("put", 8), Messages(8), Messages(8, backlog_per_key=60):
            sample = asyncio.run(workload.run(system, data, 0.05))
            assert (sample.figure > 0, sample.first_error) == (True, None)
        # The backlog of the last is still there, which a run that expects none must notice.
        assert asyncio.run(Messages(8).run(system, data, 0.01)).errors == 1
    finally:
        system.stop()
