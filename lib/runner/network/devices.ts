// The kernel does all of a pod's TCP. The pod's namespace has one link, to a gateway namespace in which every address
// is local. A filter there takes each opening SYN, and nothing else, off that link and sends it to the agent through a
// VXLAN device. The agent sends it back once it knows whether to listen, so a closed port is refused as it should be.
import { execFile } from 'node:child_process';
import { writeFileSync } from 'node:fs';

/** The pod's router, and the source of probes. It exists only inside the pod's own namespaces. */
export const GATEWAY_ADDRESS = '169.254.1.1';
/** Where the agent hears SYNs, and where it sends them back. */
export const SYN_OUT = { address: '127.255.255.255', port: 4790 };
export const SYN_BACK = { address: '127.0.0.1', port: 4789 };

/** Both of the gateway's devices have it, so that a frame sent to one is also accepted from the other. */
const GATEWAY_MAC = '02:70:66:00:00:01';
const ONLY_SYN = 'u32 match ip protocol 6 0xff match u8 0x02 0x12 at 33';

/** iproute2 is in folders that an ordinary account's PATH lacks. */
export const toolPath = (): string => `${process.env.PATH}:/usr/sbin:/sbin`;

/** Runs lines of `ip`, `bridge` or `tc` in one process. */
function batch(command: string[], lines: string[], needs: string): Promise<void> {
  const [program = '', ...args] = command;
  return new Promise((resolve, reject) => {
    const child = execFile(program, [...args, '-batch', '-'], (error, _stdout, stderr) => {
      if (!error) return resolve();
      if (error.code === 'ENOENT') return reject(new Error(`it lacks the program ${program}, of iproute2`));
      reject(new Error(`it needs ${needs} (${program}: ${stderr.split('\n')[0]})`));
    });
    child.stdin?.on('error', () => undefined).end(`${lines.join('\n')}\n`);
  });
}

/** Run inside the gateway's namespace. `podPid` is a process in the pod's. */
export async function makeDevices(podPid: number): Promise<void> {
  // A SYN comes back on another device than the one that leads to its sender.
  for (const devices of ['all', 'default']) writeFileSync(`/proc/sys/net/ipv4/conf/${devices}/rp_filter`, '0');
  // Every address would answer a ping, whether or not it exists.
  writeFileSync('/proc/sys/net/ipv4/icmp_echo_ignore_all', '1');
  const links = [
    `link add pod address ${GATEWAY_MAC} type veth peer name eth0 netns ${podPid}`,
    `link add syn address ${GATEWAY_MAC} type vxlan id 1 dstport ${SYN_BACK.port} nolearning`,
    ...['lo', 'pod', 'syn'].map((device) => `link set ${device} up`),
    `address add ${GATEWAY_ADDRESS}/32 dev pod`,
    'route add local default dev lo table main',
  ];
  await batch(['ip'], links, 'the kernel modules veth and vxlan');
  const destination = `fdb append 00:00:00:00:00:00 dev syn dst ${SYN_OUT.address} port ${SYN_OUT.port}`;
  const filter = [
    'qdisc add dev pod ingress',
    `filter add dev pod ingress protocol ip ${ONLY_SYN} action mirred egress redirect dev syn`,
  ];
  await Promise.all([
    batch(['bridge'], [destination], 'the kernel module vxlan'),
    batch(['tc'], filter, 'the kernel modules sch_ingress, cls_u32 and act_mirred'),
  ]);
}

/** Run inside the gateway's namespace. */
export async function assignAddress(podPid: number, address: string): Promise<void> {
  const inPod = [
    'link set lo up',
    'link set eth0 up',
    `address add ${address}/32 dev eth0`,
    `route add default via ${GATEWAY_ADDRESS} dev eth0 onlink`,
  ];
  await Promise.all([
    batch(['nsenter', `--net=/proc/${podPid}/ns/net`, 'ip'], inPod, "a working link in the pod's namespace"),
    batch(['ip'], [`route add ${address} dev pod`], 'a route to the pod'),
  ]);
}
