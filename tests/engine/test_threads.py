import threading

import pytest
import torch

from protrait.engine.threads import job_generator, map_threads, own_threads, thread_count, threaded_loss


@pytest.fixture(autouse=True)
def three_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)


def test_jobs_run_side_by_side_in_order_and_in_the_callers_gradient_mode():
    meeting = threading.Barrier(3, timeout=30)

    def job(item):
        meeting.wait()
        return item, torch.is_grad_enabled(), torch.get_num_threads()

    with torch.no_grad():
        assert map_threads(job, range(3)) == [(item, False, 1) for item in range(3)]


def test_torch_gets_its_threads_back_after_an_error():
    with pytest.raises(ZeroDivisionError), own_threads():
        assert (thread_count(), torch.get_num_threads()) == (3, 1)
        map_threads(lambda item: 1 / item, [1, 0])
    assert torch.get_num_threads() == 3


def test_a_threaded_loss_has_the_gradients_of_a_plain_sum():
    layer, rows = torch.nn.Linear(4, 2), torch.randn(3, 5, 4)
    weights = list(layer.parameters())
    threaded = 2 * threaded_loss(lambda part: layer(rows[part]).square().sum(), 3, weights)
    plain = 2 * layer(rows).square().sum()
    torch.testing.assert_close(threaded, plain)
    torch.testing.assert_close(torch.autograd.grad(threaded, weights), torch.autograd.grad(plain, weights))


def test_each_part_of_a_loss_draws_its_own_repeatable_numbers():
    def gradient():
        weights = torch.ones(3, requires_grad=True)
        torch.manual_seed(0)
        loss = threaded_loss(
            lambda at: weights[at] * torch.rand((), generator=job_generator.get()), 3, [weights]
        )
        return torch.autograd.grad(loss, weights)[0].tolist()

    assert gradient() == gradient() and len(set(gradient())) == 3
