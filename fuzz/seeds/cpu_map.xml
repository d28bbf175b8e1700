<cpus>
  <feature name='pni'><alias name='sse3' source='qemu'/><cpuid eax_in='0x01' ecx='0x00000001'/></feature>
  <feature name='mds-no'><msr index='0x10a' edx='0x00000000' eax='0x00000020'/></feature>
  <model name='Old'><decode host='on' guest='on'/><signature family='6' model='26' stepping='1-3'/><vendor name='Intel'/><feature name='pni'/></model>
  <model name='New'><decode host='on' guest='off'/><model name='Old'/><feature name='mds-no' added='yes'/></model>
</cpus>
