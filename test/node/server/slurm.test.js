import { createHash, randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { createReadStream } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { PassThrough, Readable } from 'node:stream';
import { expect } from 'chai';
import { procFile } from '#lib/runner/process/process-tree.js';
import { Workspace } from '#lib/testing/host/workspace.js';
import {
  freePort,
  IDLE,
  inNamespace,
  ready,
  runnerOf,
  sh,
  sharedSandbox,
  together,
  until,
} from '../../support/index.js';
import { clientNode, kubectlForward, kubectlInTerminal, recorder, settled } from './clients.js';
import { ADMIN, callNode, textOf } from './harness.js';

const MB = 1_000_000;

const residentBytes = (pid) => 1024 * /RssAnon:\s+(\d+)/.exec(procFile(pid, 'status'))[1];

/** How far the memory of each process rose above its start while `work` ran. */
async function growth(pids, work) {
  const read = () => Object.entries(pids).map(([name, pid]) => [name, residentBytes(pid)]);
  const start = Object.fromEntries(read());
  const most = Object.fromEntries(Object.keys(pids).map((name) => [name, 0]));
  const sampler = setInterval(() => {
    for (const [name, bytes] of read()) most[name] = Math.max(most[name], bytes - start[name]);
  }, 50);
  await work().finally(() => clearInterval(sampler));
  return most;
}

async function sha256(file) {
  const hash = createHash('sha256');
  for await (const chunk of createReadStream(file)) hash.update(chunk);
  return hash.digest('hex');
}

describe('streams, from kubectl to a container in a Slurm job', () => {
  let sandbox;
  before(async function () {
    this.timeout(600_000);
    sandbox = await sharedSandbox();
  });

  /** Runs `work` once the script has run in a pod that then stays up. */
  const withPod = (script, work, rest) =>
    inNamespace(sandbox, sandbox.node, async (t) => {
      await t.pod({ containers: [sh(`${script}\necho up; ${IDLE}`, rest)] });
      const pod = await t.wait(ready);
      await t.logged(/up/);
      await work(t, pod);
    });
  const inside = async (t, script) => (await t.kubectl(['exec', 'p', '--', 'sh', '-c', script])).stdout;

  describe('at the same time', () => {
    const it = together(8);

    it('gives kubectl exec -it a terminal that resizes, takes Ctrl-C and returns the exit code', () =>
      withPod('', async (t) => {
        const terminal = await kubectlInTerminal(sandbox.cluster, ['-n', t.name, 'exec', '-it', 'p', '--', 'sh']);
        await terminal.screen.match(/[#$] /);
        terminal.type('while :; do stty size; sleep 0.1; done\n');
        await terminal.screen.match(/30 100/);
        await terminal.resize(50);
        await terminal.screen.match(/50 100/);
        terminal.type('\x03');
        await terminal.screen.match(/50 100[^]*[#$] /);
        terminal.type('exit 4\n');
        expect(await terminal.exited).to.equal(4);
      }));

    it("serves client-node's Exec and PortForward", async () => {
      const port = await freePort();
      await withPod(`nc -ll -p ${port} -e cat &`, async (t) => {
        const [{ exec, portForward }, stdout, input, output] = [
          await clientNode(sandbox),
          recorder(),
          new PassThrough(),
          recorder(),
        ];
        const status = await new Promise((resolve, reject) => {
          exec
            .exec(
              t.name,
              'p',
              'main',
              ['sh', '-c', 'cat; exit 3'],
              stdout,
              null,
              Readable.from([Buffer.from('hi')]),
              false,
              resolve,
            )
            .catch(reject);
        });
        expect([stdout.text, status.details.causes[0].message]).to.eql(['hi', '3']);
        await portForward.portForward(t.name, 'p', [port], output, null, input);
        input.write('ping');
        await output.match(/^ping$/);
        input.end();
      });
    });

    it('stops a container through kill 1, and refuses exec afterwards', () =>
      withPod('', async (t) => {
        await t.kubectl(['exec', 'p', '--', 'kill', '1']);
        expect((await t.outcome()).containers.main).to.include({ state: 'terminated', exitCode: 0 });
        expect((await t.kubectl(['exec', 'p', '--', 'true'])).code).to.equal(1);
      }));

    it('kills a command whose caller went away, and leaves the container running', () =>
      withPod('', async (t) => {
        const child = t.spawn(['exec', 'p', '--', 'sh', '-c', 'sleep 7777 & echo begun; wait']);
        await once(child.stdout, 'data');
        const sleepers = () => inside(t, 'ps | grep -c "sleep 777[7]"');
        expect(await sleepers()).not.to.equal('0\n');
        child.kill('SIGKILL');
        await until('the command to go', async () => (await sleepers()) === '0\n');
      }));

    it('fails a command that does not exist, and a port where nothing listens', () =>
      withPod('', async (t) => {
        const { code, stdout, stderr } = await t.kubectl(['exec', 'p', '--', 'no-such-program']);
        expect(code).to.be.above(0);
        expect(stdout + stderr).to.include('no-such-program');
        const forward = await kubectlForward(t, 'p', await freePort());
        await Promise.all([
          forward.child.stderr.pipe(recorder()).match(/error forwarding port/),
          textOf(forward.connect()).catch(String),
        ]);
      }));

    it('holds a command back for a slow reader, and loses nothing', () =>
      withPod('', async (t) => {
        const megabytes = 80;
        const child = t.spawn([
          'exec',
          'p',
          '--',
          'sh',
          '-c',
          `for i in $(seq ${megabytes}); do head -c ${MB} /dev/zero; echo $i > /tmp/n; done`,
        ]);
        const exited = once(child, 'close');
        expect(await settled(async () => Number(await inside(t, 'cat /tmp/n')))).to.be.below(megabytes);
        let read = 0;
        for await (const bytes of child.stdout) read += bytes.length;
        expect([read, await exited]).to.eql([megabytes * MB, [0, null]]);
      }));

    it("measures a container's CPU and memory", () =>
      withPod(`held=$(head -c ${20 * MB} /dev/zero | tr '\\0' x)`, async (t, pod) => {
        const { Port: port } = (await t.api('GET', `/api/v1/nodes/${sandbox.node}`)).status.daemonEndpoints
          .kubeletEndpoint;
        const scrape = { port, path: '/stats/summary', ...(await sandbox.cluster.authority.issue(ADMIN)) };
        const measured = async () => {
          const { pods } = JSON.parse(await textOf((await callNode(scrape)).reply));
          return pods.find(({ podRef }) => podRef.uid === pod.metadata.uid)?.containers[0];
        };
        const { cpu, memory } = await until('a measurement', measured);
        expect(memory.workingSetBytes).to.be.within(20 * MB, 200 * MB);
        const burner = t.spawn(['exec', 'p', '--', 'sh', '-c', 'while :; do :; done']);
        await until(
          'CPU time to rise',
          async () => (await measured())?.cpu.usageCoreNanoSeconds > cpu.usageCoreNanoSeconds + 3e8,
        );
        burner.kill();
      }));
  });

  it('copies 100 MB each way with flat memory in the node, the executor and the runner', () =>
    withPod('', async (t, pod) => {
      const files = await Workspace.open('copy');
      try {
        const [up, down] = [join(files.dir, 'up'), join(files.dir, 'down')];
        await writeFile(up, Array(100).fill(randomBytes(MB)));
        const pids = { node: sandbox.nodePid, executor: sandbox.executorPid, runner: runnerOf(pod.metadata.uid) };
        const grown = await growth(pids, async () => {
          for (const ends of [
            [up, 'p:/tmp/file'],
            ['p:/tmp/file', down],
          ])
            expect((await t.kubectl(['cp', ...ends])).code).to.equal(0);
        });
        expect(await sha256(down)).to.equal(await sha256(up));
        // Node collects dead buffers only once some tens of megabytes have piled up.
        for (const [name, bytes] of Object.entries(grown)) expect(bytes, name).to.be.below(80 * MB);
      } finally {
        await files.close();
      }
    }));
});
