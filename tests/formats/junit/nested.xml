<?xml version='1.0'?>
<testsuites tests='1' failures='0'>
  <testsuite name='gpu'>
    <testsuite name='conv'>
      <testcase name='3x3'><system-out><![CDATA[0 FAILED <failure/>]]></system-out></testcase>
      <testcase name='1x1' status='disabled'/>
    </testsuite>
    <testcase name='pool' classname='pool'><error type='SIGSEGV'/></testcase>
  </testsuite>
</testsuites>
