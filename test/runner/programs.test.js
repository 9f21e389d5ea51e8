import { mkdirSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'chai';
import { PodStore } from '#lib/batch/store/pod-store.js';
import { Account } from '#lib/testing/host/account.js';
import { Workspace } from '#lib/testing/host/workspace.js';
import {
  DEBIAN_IMAGE,
  ORDINARY_ACCOUNT,
  debianImage,
  inNamespace,
  mount,
  sh,
  sharedSandbox,
  together,
} from '../support/index.js';
import { at, emptyDir, inApptainer, trials } from './harness.js';

const debian = (script, rest) => sh(script, { image: DEBIAN_IMAGE, command: ['sh', '-ec', script], ...rest });

/** Each server listens on a socket file, so that no port of the host is needed. */
const NGINX = `
  cat > /tmp/nginx.conf <<END
  user www-data; pid /tmp/pid; error_log /dev/stderr; events {}
  http { access_log off; server { listen unix:/tmp/web; return 200 "served\\n"; } }
END
  mkdir -p /var/lib/nginx; nginx -c /tmp/nginx.conf
  python3 -c '
import socket
s = socket.socket(socket.AF_UNIX); s.connect("/tmp/web"); s.send(b"GET /\\r\\n"); print(s.recv(99).decode(), end="")'`;

/** As the official image's entrypoint does it, which runs itself again once it has left root. */
const REDIS_ENTRYPOINT = `#!/bin/sh -e
mkdir -p /data
if [ "$(id -u)" = 0 ]; then
  [ "$TRIES" != xxx ] || { echo still root; exit 1; }
  chown redis:redis /data
  export TRIES=x$TRIES
  exec gosu redis "$0" "$@"
fi
redis-server --dir /data --port 0 --unixsocket /data/socket --daemonize yes >/dev/null
until [ -S /data/socket ]; do sleep 0.05; done
redis-cli -s /data/socket save
id -un`;

const POSTGRES = `
  PATH=/usr/lib/postgresql/15/bin:$PATH
  initdb --no-sync -D /data/db >/dev/null 2>&1
  pg_ctl -s -w -D /data/db -l /data/log -o "-h \\"\\" -k /data" start
  psql -h /data -d postgres -Atc "select current_user"`;

/** Large enough that ranks on one node copy straight from each other's memory. */
const ALL_REDUCE = `
import array, os
from mpi4py import MPI
world = MPI.COMM_WORLD
mine = array.array("d", [world.rank + 1]) * 300000
sums = array.array("d", mine)
world.Allreduce(mine, sums)
neighbours = world.Split_type(MPI.COMM_TYPE_SHARED).size
maps = open("/proc/self/maps").read()
segments = {line.split()[5] for line in maps.splitlines() if "/dev/shm/vader_segment" in line}
os.write(1, f"rank {world.rank} sum {set(sums)} on a node of {neighbours} with {len(segments)} segments\\n".encode())`;

describe('real programs under an ordinary account', () => {
  const it = together(3);
  const inPod = async (work) => inNamespace(await sharedSandbox(), undefined, work);
  const outputOf = (spec, metadata) => inPod((t) => t.output(spec, metadata));
  const ranks = (flags) => ({
    annotations: { 'slurm-job.vk.io/flags': flags, 'slurm-job.vk.io/mpi-flags': '--mpi=pmix' },
  });
  const allReduce = (rest) => ({ containers: [debian('', { command: ['python3', '-c', ALL_REDUCE], ...rest })] });
  before(() => sharedSandbox());

  it('serves with nginx, whose workers leave root', async () => {
    expect(await outputOf({ containers: [debian(NGINX)] })).to.eql({ phase: 'Succeeded', log: 'served\n' });
  });

  it('passes the chown and gosu of an entrypoint', async () => {
    const script = 'mkdir /data; chown redis:redis /data; exec gosu redis touch /data/file';
    expect(await outputOf({ containers: [debian(script)] })).to.eql({ phase: 'Succeeded', log: '' });
  });

  it('starts Redis through an entrypoint that runs itself again as another user, and says how', () =>
    inPod(async (t) => {
      await t.create('configmaps', 'scripts', { data: { entrypoint: REDIS_ENTRYPOINT } });
      const output = await t.output({
        volumes: [{ name: 'scripts', configMap: { name: 'scripts', defaultMode: 0o755 } }],
        containers: [debian('', { command: ['/s/entrypoint'], volumeMounts: [mount('scripts', '/s')] })],
      });
      expect(output).to.eql({ phase: 'Succeeded', log: 'OK\nredis\n' });
      expect((await t.event('UserOverridden')).message).to.include('starts as redis');
    }));

  it('starts PostgreSQL with runAsUser', async () => {
    const container = debian(`mkdir /data; ${POSTGRES}`, { securityContext: { runAsUser: 999 } });
    expect(await outputOf({ containers: [container] })).to.eql({ phase: 'Succeeded', log: 'postgres\n' });
  });

  it("lets a user write to the image's files in its home", async () => {
    const script = 'cd; echo more >> notes; mkdir new; cat notes; id -un';
    const { log } = await outputOf({ containers: [debian(script, { securityContext: { runAsUser: 1000 } })] });
    expect(log).to.equal('from the image\nmore\napp\n');
  });

  it('sums with MPI under PMIx on two nodes, whatever user the pod asks for', () =>
    inPod(async (t) => {
      const { log } = await t.output(
        allReduce({ securityContext: { runAsUser: 4321 } }),
        ranks('--nodes=2 --ntasks=2'),
      );
      expect(log.match(/^rank .* node of \d/gm), log).to.have.members(
        [0, 1].map((rank) => `rank ${rank} sum {3.0} on a node of 1`),
      );
      expect((await t.event('UserOverridden')).message).to.include('not 4321');
    }));

  it('sums with MPI through shared memory on one node', async () => {
    const { log } = await outputOf(allReduce(), ranks('--nodes=1 --ntasks=2'));
    expect(log.trim().split('\n')).to.have.members(
      [0, 1].map((rank) => `rank ${rank} sum {3.0} on a node of 2 with 2 segments`),
    );
  });
});

// Only root can give an account subordinate ids.
if (ORDINARY_ACCOUNT) {
  describe('real programs under an account with subordinate ids', () => {
    const { prepare } = trials(inApptainer);
    const it = together(2);
    const mounts = [at('data', '/data')];
    let workspace, account, image;
    before(async () => {
      workspace = await Workspace.open('subordinate-ids');
      account = await Account.open(ORDINARY_ACCOUNT, { workspace, subordinateIds: true });
      image = { path: (await debianImage({ owner: account })).path, env: ['PATH=/usr/sbin:/usr/bin:/sbin:/bin'] };
    });
    after(() => workspace?.close());

    async function start(name, script, more) {
      const folder = join(workspace.dir, name);
      const [store, scratch] = ['store', 'scratch'].map((part) => join(folder, part));
      for (const path of [store, scratch]) mkdirSync(path, { recursive: true });
      const spec = { volumes: [emptyDir('data')], containers: [debian(script, { mounts })], ...more };
      const trial = await prepare(spec, { store: new PodStore(store), scratch, settings: { image } });
      await account.own(folder);
      return trial.start({ before: account.command([]) });
    }

    it('starts PostgreSQL from root, and removes its files afterwards', async () => {
      const trial = await start('postgres', `chown postgres /data; gosu postgres sh -ec '${POSTGRES}'`);
      expect((await trial.done()).logs.main).to.equal('postgres\n');
      await trial.runner.exited;
      expect(readdirSync(trial.scratch)).to.eql([]);
    });

    it("lets a container that starts as a user have the files that root's init container gave to it", async () => {
      const giving = debian('mkdir -m 700 /data/own; chown 1000 /data/own', { name: 'give', mounts });
      const trial = await start('mixed', 'touch /data/own/file; stat -c %u /data/own', {
        securityContext: { runAsUser: 1000 },
        initContainers: [{ ...giving, securityContext: { runAsUser: 0 } }],
      });
      expect((await trial.done()).logs.main).to.equal('1000\n');
    });

    it("really changes owners and users, who can write to the image's files, also in an exec", async () => {
      const script = 'touch /f; chown 101:102 /f; stat -c %u:%g /f; gosu app sh -c "echo more >> ~/notes; id -u"';
      const trial = await start('users', `${script}; ${NGINX}; until [ -e /end ]; do sleep 0.1; done`);
      expect(await trial.logged(/served/)).to.equal('101:102\n1000\nserved\n');
      await trial.running();
      expect((await trial.exec(['sh', '-ec', script])).stdout).to.equal('101:102\n1000\n');
      await trial.exec(['touch', '/end']);
      await trial.done();
    });
  });
}
