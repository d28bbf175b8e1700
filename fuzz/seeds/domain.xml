<domain type='kvm'>
  <name>web</name>
  <memory unit='GiB'>4</memory>
  <vcpu>2</vcpu>
  <memoryBacking><hugepages><page size='2' unit='M'/></hugepages></memoryBacking>
  <os><type arch='x86_64' machine='pc-q35-9.2'>hvm</type></os>
  <cpu mode='custom'><model>EPYC</model><feature policy='require' name='invtsc'/></cpu>
  <clock><timer name='tsc' frequency='2400000000'/></clock>
  <devices><hostdev mode='subsystem' type='pci'><source><address domain='0x0000' bus='0x3b' slot='0x00' function='0x0'/></source></hostdev></devices>
  <launchSecurity type='sev'><policy>0x0007</policy></launchSecurity>
</domain>
