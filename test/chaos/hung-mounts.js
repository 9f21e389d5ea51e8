// Run it as `unshare --user --map-root-user --mount node test/chaos/hung-mounts.js`, with the right to open /dev/fuse.
// A FUSE mount that nobody serves hangs, and is dead once its device is closed.
import { execFileSync } from 'node:child_process';
import { closeSync, mkdirSync, openSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'chai';
import { isDone } from '../slurm/site.js';
import { onLocalSite } from '../batch/local-site.js';

/** More than Node has threads for files. */
const VICTIMS = 5;
const devices = [];

function hang(folder) {
  const device = openSync('/dev/fuse', 'r+');
  devices.push(device);
  const options = 'fd=3,rootmode=40000,user_id=0,group_id=0';
  const args = ['--internal-only', '--no-canonicalize', '--no-mtab', '-t', 'fuse', '-o', options, 'hung', folder];
  execFileSync('mount', args, { stdio: ['ignore', 'inherit', 'inherit', device] });
}

function killMounts() {
  for (const device of devices.splice(0)) closeSync(device);
}

const unmount = (folder) => execFileSync('umount', ['--internal-only', '--no-canonicalize', '--lazy', folder]);
const many = (make) => Promise.all(Array.from({ length: VICTIMS }, (_, index) => make(index)));
const waitsFor = (pattern) => (report) => pattern.test(report.waiting?.message);

async function play(site) {
  const data = join(site.dir, 'data');
  const withPath = (path) => site.pod({ volumes: [{ kind: 'hostPath', name: 'data', path, type: '' }] });
  const inHungFolders = await many(() => site.queued());
  const bystander = await site.running();
  const hungFolders = [data, ...inHungFolders.map((pod) => site.pathOf(pod))];
  mkdirSync(data);
  try {
    hungFolders.forEach(hang);
    const onHungPaths = await many((index) => site.create(withPath(join(data, String(index)))));
    for (const pod of [...onHungPaths, ...inHungFolders]) await site.wait(pod, waitsFor(/does not answer/));

    await site.running(withPath(site.shared));
    await site.queue.cancel([site.idOf(bystander)]);
    expect((await site.wait(bystander, isDone)).failure.reason).to.equal('Terminated');
    await site.provider.deletePod(bystander, site.ctx());

    killMounts();
    await site.wait(await site.create(withPath(join(data, 'dead'))), waitsFor(/ENOTCONN/));
    hungFolders.forEach(unmount);
    for (const pod of [...onHungPaths, ...inHungFolders]) await site.wait(pod, waitsFor(/is queued/));
  } finally {
    killMounts();
  }
}

await onLocalSite((site) => ({ allowedFolders: [join(site.dir, 'data'), site.shared] }), play)();
console.log('Only the pods that needed a hung mount waited, and all went on afterwards.');
