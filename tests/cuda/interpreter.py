"""Makes Triton's interpreter several times faster, without changing what it computes."""

import functools


def speed_up():
    """Stop the interpreter from patching all of ``triton.language`` on every nested call.

    Each launch patches it anyway, and what a nested call adds is never undone.
    """
    from triton.runtime import interpreter

    prepare = functools.cache(interpreter._patch_lang)

    def call(self, *args, **kwargs):
        prepare(self.fn)
        return self.rewrite()(*args, **kwargs)

    interpreter.InterpretedFunction.__call__ = call
