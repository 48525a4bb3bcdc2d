<?xml version="1.0" encoding="utf-8"?><testsuites name="pytest tests"><testsuite name="pytest" errors="0" failures="1" skipped="1" tests="5" time="0.336" timestamp="2026-12-25T18:40:19.079913+00:00"><testcase classname="test_ops" name="test_sum[10]" time="0.002" /><testcase classname="test_ops" name="test_sum[1000]" time="0.002" /><testcase classname="test_ops.TestSort" name="test_sum" time="0.019" /><testcase classname="test_ops" name="test_bad" time="0.001"><failure message="AssertionError: a &lt; b &amp; more&#10;assert 1 == 2">&gt;   def test_bad(): assert 1==2, "a &lt; b &amp; more"
                    ^^^^^^^^^^^^^^^^^^^^^^^^^^^
E   AssertionError: a &lt; b &amp; more
E   assert 1 == 2

test_ops.py:9: AssertionError</failure></testcase><testcase classname="test_ops" name="test_skip" time="0.000"><skipped type="pytest.skip" message="needs two GPUs">test_ops.py:10: needs two GPUs</skipped></testcase></testsuite></testsuites>
