import { readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'chai';
import { IDLE, sh, startSlurm, tempDir, together, until } from '../support/index.js';
import { onHostWhere } from './apptainer-images.js';
import { at, emptyDir, files, inApptainer, trials } from './harness.js';

describe("the runner's ranks, on Slurm", () => {
  const { start } = trials(inApptainer);
  const it = together(4);
  let slurm;
  before(async () => {
    slurm = await startSlurm({ settings: { KillWait: 2 } });
  });
  after(() => slurm?.stop());

  const startRanks = (spec, ...flags) =>
    start(spec, {
      env: { SLURM_CONF: slurm.conf },
      plan: {
        passEnv: ['SLURM*', 'PMI*'],
        ranks: {
          container: 'main',
          launch: [join(slurm.bin, 'srun'), '--nodes=2', '--ntasks=3', '--kill-on-bad-exit=1', ...flags],
        },
      },
    });

  it("runs the container once per rank, with the pod's volumes and a way to the launcher", async () => {
    const mounts = [at('work', '/w'), at('s', '/s')];
    const trial = await startRanks(
      {
        volumes: [emptyDir('work'), files('s', { k: 'secret' })],
        initContainers: [sh('echo made > /w/f', { name: 'first', mounts })],
        containers: [
          sh(
            `echo $SLURM_PROCID $SLURMD_NODENAME $(cat /w/f /s/k) $(readlink /proc/$$/fd/$PMI_FD | cut -d: -f1)
            printf bye > /dev/termination-log`,
            { mounts },
          ),
        ],
      },
      '--mpi=pmi2',
    );
    const { logs, ends } = await trial.done();
    expect(logs.main.split('\n').filter((line) => /^\d/.test(line))).to.have.members(
      ['0 c1', '1 c1', '2 c2'].map((rank) => `${rank} made secret socket`),
    );
    expect(ends.main).to.include({ exitCode: 0, message: 'bye' });
  });

  it('tells each rank its place, unless the pod does', async () => {
    const script = 'echo $RANK $LOCAL_RANK $WORLD_SIZE $MASTER_ADDR $MASTER_PORT';
    const logOf = async (env) => (await (await startRanks({ containers: [sh(script, { env })] })).done()).logs.main;
    const [given, own] = await Promise.all([logOf({}), logOf({ MASTER_ADDR: 'mine', MASTER_PORT: '1' })]);
    const [port] = given.match(/\d{4,}$/m);
    const places = ['0 0 3', '1 1 3', '2 0 3'];
    expect(given.trim().split('\n')).to.have.members(places.map((place) => `${place} 127.0.0.1 ${port}`));
    expect(own.trim().split('\n')).to.have.members(places.map((place) => `${place} mine 1`));
  });

  it("gives the ranks of a node one /dev/shm and one set of processes, and nothing of another pod's", async () => {
    const writer = sh(`touch /m/private; echo up; ${IDLE}`, { mounts: [at('m', '/m')] });
    const other = await start({ volumes: [emptyDir('m', true)], containers: [writer] });
    await other.logged(/up/);
    const script = `
      echo $$ > /dev/shm/.$RANK; mv /dev/shm/.$RANK /dev/shm/$RANK; touch /w/$RANK
      until [ $(ls /w | wc -l) -ge 3 ]; do sleep 0.05; done
      echo $RANK sees $(cd /dev/shm; for f in *; do [ -d /proc/$(cat $f) ] && echo $f; done)
      touch /w/done$RANK
      until [ $(ls /w | wc -l) = 6 ]; do sleep 0.05; done`;
    const trial = await startRanks({ volumes: [emptyDir('w')], containers: [sh(script, { mounts: [at('w', '/w')] })] });
    const { logs } = await trial.done();
    expect(logs.main.trim().split('\n')).to.have.members(['0 sees 0 1', '1 sees 0 1', '2 sees 2']);
    await other.directory.stop(0);
  });

  it('lets a rank finish after the others on its node', async () => {
    const script = `
      [ $RANK = $LAST ] || exec touch /dev/shm/ended
      until [ -e /dev/shm/ended ]; do sleep 0.05; done
      sleep 1; echo finished`;
    for (const LAST of ['0', '1']) {
      const { logs, ends } = await (await startRanks({ containers: [sh(script, { env: { LAST } })] })).done();
      expect([logs.main, ends.main.exitCode]).to.eql(['finished\n', 0]);
    }
  });

  it('has one rank on each node watch the shared file system for signals', async () => {
    const marks = tempDir();
    const spy = join(tempDir(), 'spy.cjs');
    const source = `
      const fs = require('node:fs');
      const { readFile } = fs.promises;
      fs.promises.readFile = (path, ...rest) => {
        if (String(path).endsWith('signal.json')) fs.writeFileSync('${marks}/' + process.env.SLURM_PROCID, '');
        return readFile(path, ...rest);
      };`;
    writeFileSync(spy, source);
    const spec = { containers: [sh('trap "exit 0" TERM; echo up; while :; do sleep 0.2; done')] };
    const trial = await startRanks(spec, `--export=ALL,NODE_OPTIONS=--require=${spy}`);
    await Promise.all([trial.logged(/(up\n.*){3}/s), trial.running()]);
    await trial.directory.stop(60);
    expect((await trial.done()).ends.main.exitCode).to.equal(0);
    expect(readdirSync(marks)).to.have.length(2).and.include('2');
  });

  it("gives ranks the fabric's devices and the launcher's folder", async () => {
    const [dev, spool] = [tempDir(), tempDir()];
    const host = `
      mount -t tmpfs -o mode=755 none "$1"
      mkdir "$1/infiniband" "$1/shm" "$1/pts"
      mount --bind /dev/pts "$1/pts"
      for name in null zero full random urandom tty infiniband/uverbs0 cxi0 other; do
        touch "$1/$name"
        if [ -e /dev/$name ]; then mount --bind /dev/$name "$1/$name"; else mount --bind /dev/zero "$1/$name"; fi
      done
      cp -P /dev/fd /dev/stdin /dev/stdout /dev/stderr "$1"
      mount --rbind "$1" /dev`;
    writeFileSync(join(spool, 'apinfo'), '');
    const script = `ls -d /dev/infiniband/* /dev/cxi* /dev/other ${spool}/* 2>/dev/null; head -c 1 /dev/cxi0 | wc -c`;
    const trial = await start(
      { containers: [sh(script)] },
      { env: { PALS_SPOOL_DIR: spool }, plan: { ranks: { container: 'main', launch: onHostWhere(host, dev) } } },
    );
    const { logs, ends } = await trial.done();
    expect(logs.main, ends.main.message).to.equal(`/dev/cxi0\n/dev/infiniband/uverbs0\n${spool}/apinfo\n1\n`);
  });

  it('says that it does not measure what ranks write to their roots', async () => {
    const containers = [sh('true', { resources: { limits: { 'ephemeral-storage': '1Gi' } } })];
    const trial = await start({ containers }, { plan: { ranks: { container: 'main', launch: ['env'] } } });
    expect((await trial.event('LimitNotEnforced')).message).to.include('ephemeral-storage');
  });

  it('fails when any rank does', async () => {
    const { ends } = await (
      await startRanks({ containers: [sh('[ $SLURM_PROCID = 2 ] && exit 3; sleep 1000')] })
    ).done();
    expect(ends.main.exitCode).to.be.above(0);
  });

  it('enters the first rank, and stops every rank gracefully', async () => {
    const trial = await startRanks({
      containers: [sh('trap "echo term; exit 0" TERM; echo up; while :; do sleep 0.2; done')],
    });
    await Promise.all([trial.logged(/(up\n.*){3}/s), trial.running()]);
    expect((await trial.exec(['sh', '-c', 'echo $SLURM_PROCID'])).stdout).to.equal('0\n');
    await trial.directory.stop(60);
    const { logs, ends } = await trial.done();
    expect([logs.main.match(/term/g).length, ends.main.exitCode]).to.eql([3, 0]);
    await until('the scratch folders to go', () => trial.leftovers.length === 0);
  });

  it("gives the launcher's words when no rank starts", async () => {
    const { ends } = await (await startRanks({ containers: [sh('true')] }, '--partition=none')).done();
    expect(ends.main).to.include({ reason: 'StartError' });
    expect(ends.main.message).to.match(/no rank started.*invalid partition/s);
  });
});
