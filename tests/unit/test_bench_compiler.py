import contextlib
import io
import unittest
from unittest import mock

from tools.labctl.bench import compiler


class CompilerBenchmarkTest(unittest.TestCase):
    def test_it_still_fits_the_controllers_code(self):
        sizes = {"_NAMESPACES": 1, "_REPLICAS": 1, "_NODES": 2, "_EVENTS": 2}
        with (
            mock.patch.multiple(compiler, **sizes),
            contextlib.redirect_stdout(io.StringIO()) as out,
        ):
            compiler.main()
        self.assertEqual(8, out.getvalue().count("median"))
