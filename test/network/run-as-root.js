// `npm run test:root`. It installs what the tests need, and runs them in network and mount namespaces of their own.
// There the site has one address besides loopback, a DNS server that a test may play, and no route anywhere.
import { spawnSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { installNodeTools } from '#lib/testing/network/real-node.js';
import { findTools } from '#lib/testing/tools/index.js';
import { debianImage, ROOT, tempDir, testImages } from '../support/index.js';
import { SITE_ADDRESS } from './site.js';

if (process.getuid() !== 0) throw new Error('these tests run a real kubelet, which needs root');
const tools = ['kubectl', 'helm', 'sbatch', 'ssh', 'sshd'];
await Promise.all([testImages(), debianImage(), installNodeTools(), findTools(tools)]);

const resolvConf = join(tempDir(), 'resolv.conf');
writeFileSync(resolvConf, 'nameserver 127.0.0.1\nsearch site.test\n', { mode: 0o644 });
const script = `PATH=$PATH:/usr/sbin:/sbin
ip link set lo up
ip address add ${SITE_ADDRESS}/32 dev lo
mount --bind "$0" /etc/resolv.conf
exec "$@"`;
const mocha = ['node_modules/.bin/mocha', 'test/network/*.root.js', ...process.argv.slice(2)];
const args = ['--net', '--mount', 'sh', '-ec', script, resolvConf, ...mocha];
process.exitCode = spawnSync('unshare', args, { cwd: ROOT, stdio: 'inherit' }).status ?? 1;
