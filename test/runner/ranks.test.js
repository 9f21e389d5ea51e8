import { join } from 'node:path';
import { expect } from 'chai';
import { sh, startSlurm, together, until } from '../support/index.js';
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
