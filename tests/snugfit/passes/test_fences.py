"""Fences order the collectives of CPU devices, which would otherwise wait for one another."""

import re

import jax
import jax.numpy as jnp
from jax import lax

from snugfit._passes._fences import _after_loop
from snugfit._xla._platform import compiler_options


def test_the_collective_after_a_loop_waits_for_it_though_its_counter_is_known():
    def program(x):
        def step(carry, _):
            return (carry[0] + 1, lax.psum(jnp.sin(carry[1]), "devices")), None

        count, x = lax.scan(step, (jnp.int32(0), x), length=5)[0]
        return _after_loop(jnp.int32(0), count, x)[0]

    mesh, whole = jax.sharding.Mesh(jax.devices(), "devices"), jax.P()
    each = jax.shard_map(program, mesh=mesh, in_specs=whole, out_specs=whole, check_vma=False)
    text = jax.jit(each).lower(jnp.ones(8)).compile(compiler_options("cpu", 4)).as_text()
    lines = dict(re.findall(r"(%[\w.-]+) = (.*)", text.partition("\nENTRY")[2]))
    waiting = [name for name, line in lines.items() if " all-reduce(" in line]
    for name in waiting:
        waiting += [other for other in re.findall(r"%[\w.-]+", lines[name]) if other in lines]
    assert any(" while(" in lines[name] for name in waiting)
