"""Which end-to-end tests tools/test runs on which of the lab's profiles."""

import re
import unittest

from tools.labctl import layout, profiles, suite

OTHERS = [profile for profile in profiles.BY_NAME.values() if profile != profiles.DEFAULT]


class ProfilesTest(unittest.TestCase):
    def test_a_quick_run_stays_on_the_default_profile(self):
        self.assertEqual([(profiles.DEFAULT, [])], suite.e2e_runs([], None, is_thorough=False))

    def test_a_named_profile_or_a_filter_makes_one_run(self):
        repeat = suite.e2e_runs([], None, is_thorough=True)[0]
        self.assertEqual([repeat], suite.e2e_runs([], OTHERS[0], is_thorough=True))
        self.assertEqual([(OTHERS[0], ["x"])], suite.e2e_runs(["x"], OTHERS[0], is_thorough=True))
        self.assertEqual([(profiles.DEFAULT, ["x"])], suite.e2e_runs(["x"], None, is_thorough=True))

    def test_a_thorough_run_repeats_existing_modules_on_each_other_profile_first(self):
        *repeats, whole = suite.e2e_runs([], None, is_thorough=True)
        self.assertEqual((profiles.DEFAULT, []), whole)
        self.assertEqual(OTHERS, [profile for profile, _ in repeats])
        modules = [path.stem for path in (layout.CHECKOUT / "tests/e2e").glob("test_*.py")]
        for profile, filters in repeats:
            chosen = [
                module
                for module in modules
                if any(re.search(each, f"tests.e2e.{module}.Test.test") for each in filters)
            ]
            self.assertCountEqual(profile.tests, chosen)

    def test_each_profile_pins_all_of_its_packages(self):
        for name in {"nova", *(profile.openstack for profile in profiles.BY_NAME.values())}:
            pins = (layout.FILES / f"{name}-requirements.txt").read_text()
            loose = re.findall(r"^(?!#|[\w.-]+==\S+$).+", pins, re.M)
            self.assertEqual([], loose, name)
