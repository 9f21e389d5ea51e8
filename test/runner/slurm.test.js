import { expect } from 'chai';
import {
  DEBIAN_IMAGE,
  ENTRYPOINT_IMAGE,
  IDLE,
  IMAGE,
  ended,
  freePort,
  inNamespace,
  main,
  ready,
  sh,
  sharedSandbox,
  together,
} from '../support/index.js';

const allRunning = (pod) => pod.status.containerStatuses?.every(({ state }) => state.running);
const statusOf = (pod, name) => pod.status.containerStatuses.find((container) => container.name === name);
const onFirstNode = { annotations: { 'slurm-job.vk.io/flags': '--nodelist=c1' } };

describe('from kubectl to the runner on Slurm', () => {
  let sandbox;
  const concurrently = together(6);
  const it = (title, body) => concurrently(title, () => inNamespace(sandbox, sandbox.node, body));
  before(async () => {
    sandbox = await sharedSandbox();
  });

  it('`set image` ends a sidecar, as Tekton does it', async (t) => {
    await t.pod({ containers: [sh('true'), { name: 'side', image: IMAGE, args: ['sh', '-c', IDLE] }] });
    await t.wait((pod) => main(pod)?.state.terminated && statusOf(pod, 'side').state.running);
    await t.kubectl(['set', 'image', 'pod/p', `side=${ENTRYPOINT_IMAGE}`]);
    const pod = await t.wait(ended);
    expect(pod.status.phase).to.equal('Succeeded');
    expect(statusOf(pod, 'side')).to.include({ image: ENTRYPOINT_IMAGE, restartCount: 1 });
  });

  it('`set image` mends a wrong tag, before the job and inside it', async (t) => {
    // Nothing listens there.
    const wrong = `127.0.0.1:${await freePort()}/busybox:typo`;
    const isUnpulled = (pod) => /ErrImage|ImagePull|InvalidImage/.test(main(pod)?.state.waiting?.reason);
    await t.pod({ containers: [sh(IDLE, { image: wrong })] });
    await t.wait(isUnpulled);
    await t.kubectl(['set', 'image', 'pod/p', `main=${IMAGE}`]);
    expect(main(await t.wait(allRunning))).to.include({ image: IMAGE, restartCount: 0 });
    await t.kubectl(['set', 'image', 'pod/p', `main=${wrong}`]);
    expect(ended(await t.wait(isUnpulled))).to.equal(false);
    await t.kubectl(['set', 'image', 'pod/p', `main=${IMAGE}`]);
    expect(main(await t.wait(allRunning))).to.include({ image: IMAGE, restartCount: 1 });
  });

  it("`debug` shows a container's processes, and can be attached to", async (t) => {
    await t.pod({ terminationGracePeriodSeconds: 1, containers: [sh('exec sleep 4321')] });
    await t.wait(allRunning);
    const debug = ['debug', 'p', `--image=${IMAGE}`, '--target=main', '--profile=general'];
    await t.kubectl([...debug, '-c', 'look', '--', 'ps']);
    await t.logged(/sleep 4321/, 'look');
    const shell = await t.kubectl([...debug, '-i', '-c', 'shell', '--', 'sh'], 'echo $((6 * 7)); exit 3\n');
    expect(shell.stdout).to.include('42');
    const exitCodes = ({ status }) => status.ephemeralContainerStatuses.map(({ state }) => state.terminated?.exitCode);
    const pod = await t.wait((each) => !exitCodes(each).includes(undefined));
    expect([exitCodes(pod), pod.status.phase]).to.eql([[0, 3], 'Running']);
  });

  it('a pod whose port is taken stays Pending without an IP, until the port is free', async (t) => {
    const ports = [{ containerPort: await freePort() }];
    await t.pod({ containers: [sh(IDLE, { ports })] }, { name: 'first', ...onFirstNode });
    await t.wait(allRunning, 'first');
    await t.pod({ containers: [sh('true', { ports })] }, onFirstNode);
    await t.event('PortInUse');
    const { status } = await t.wait((pod) => main(pod)?.state.waiting?.reason === 'PortInUse');
    expect([status.phase, status.podIP]).to.eql(['Pending', undefined]);
    await t.remove('pods', 'first');
    expect((await t.wait(ended)).status.phase).to.equal('Succeeded');
  });

  it("a probe finds the pod's socket in a process that hides its descriptors", async (t) => {
    const port = await freePort();
    const notDumpable = 'import ctypes; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)';
    const serve = `import socket, time; server = socket.create_server(('127.0.0.1', ${port})); time.sleep(600)`;
    const container = sh('', {
      image: DEBIAN_IMAGE,
      command: ['python3', '-c', `${notDumpable}; ${serve}`],
      securityContext: { runAsUser: 1000 },
      readinessProbe: { tcpSocket: { port }, periodSeconds: 1, timeoutSeconds: 30 },
    });
    await t.pod({ terminationGracePeriodSeconds: 1, containers: [container] });
    expect(main(await t.wait(ready)).restartCount).to.equal(0);
  });

  it('a pod over its ephemeral-storage limit is evicted', async (t) => {
    const resources = { limits: { 'ephemeral-storage': '1Mi' } };
    await t.pod({ containers: [sh(`head -c 3000000 /dev/zero > /tmp/f; ${IDLE}`, { resources })] });
    expect((await t.wait(ended)).status).to.include({ phase: 'Failed', reason: 'Evicted' });
  });
});
