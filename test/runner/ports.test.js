import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { text } from 'node:stream/consumers';
import { expect } from 'chai';
import { PodSockets } from '#lib/runner/ports/pod-sockets.js';
import { canonicalAddress } from '#lib/runner/ports/socket-table.js';
import { IDLE, freePort, sh, together } from '../support/index.js';
import { inApptainer, onHost, trials } from './harness.js';

const STRANGER = 'what listens there is not part of this pod';

async function listening(use) {
  const server = createServer();
  await once(server.listen(0, '127.0.0.1'), 'listening');
  try {
    return await use(server.address().port, server);
  } finally {
    server.close();
  }
}

describe("pods on their host's network", () => {
  const { start, run } = trials(onHost);
  const it = together(6);
  const declaring = (port, script = IDLE) => ({ containers: [sh(script, { ports: [{ containerPort: port }] })] });

  it("reach only their own sockets with probes, hooks and port-forward, never a neighbour's", async () => {
    const port = await freePort();
    const probed = (name, probe) =>
      sh(IDLE, { name, readinessProbe: { ...probe, periodSeconds: 1, timeoutSeconds: 30 } });
    const probes = [probed('tcp', { tcpSocket: { port } }), probed('http', { httpGet: { port, path: '/group' } })];
    const server = sh(`httpd -p 127.0.0.1:${port} -h /etc; ${IDLE}`, { securityContext: { runAsUser: 1000 } });
    const owner = await start({ containers: [server, ...probes] }, { launcher: inApptainer });
    for (const name of ['tcp', 'http']) await owner.container(({ ready }) => ready, name);
    const forwarded = await owner.directory.portForward(port);
    expect(await text(forwarded.end('GET /group HTTP/1.0\r\n\r\n'))).to.include('200 OK');

    const hooked = sh(IDLE, { lifecycle: { postStart: { httpGet: { port } } } });
    const neighbour = await start({ containers: [...probes, probed('grpc', { grpc: { port } }), hooked] });
    await neighbour.event('FailedPostStartHook');
    for (const name of ['tcp', 'http', 'grpc']) {
      const isRefusal = ({ container, message }) => container === name && message.includes(STRANGER);
      await neighbour.status(({ events }) => events.some(isRefusal));
      expect((await neighbour.running(name)).ready).to.equal(false);
    }
    expect((await neighbour.directory.portForward(port).catch((error) => error)).message).to.include(STRANGER);
  });

  it('wait without an IP for a port that another pod has declared, and start once it is free', async () => {
    const port = await freePort();
    const first = await start(declaring(port));
    await first.running();
    const second = await start(declaring(port, 'true'));
    const { waiting, podIP, containers } = await second.status((status) => status.waiting);
    expect([waiting.reason, podIP, containers]).to.eql(['PortInUse', undefined, []]);
    expect((await second.event('PortInUse')).message).to.match(new RegExp(`^Port ${port}/TCP .* up to 120 s`));
    await first.directory.stop(30);
    expect(await second.done())
      .to.nested.include({ 'ends.main.exitCode': 0, podIP: '127.0.0.1' })
      .and.not.have.any.keys('waiting', 'failure');
  });

  it('fail when a port stays taken, and can be stopped while they wait', () =>
    listening(async (port) => {
      const { failure, podIP, containers } = await run(declaring(port), { plan: { portWaitSeconds: 1 } });
      expect([failure.reason, podIP, containers]).to.eql(['PortInUse', undefined, []]);
      const stopped = await start(declaring(port));
      await stopped.event('PortInUse');
      await stopped.directory.stop(30);
      expect(await stopped.done()).not.to.have.any.keys('failure', 'podIP');
    }));

  it('are not held up by the same number in another protocol, or by declaring a port twice', () =>
    listening(async (containerPort) => {
      const ports = [{ containerPort, protocol: 'UDP' }];
      const { events } = await run({ containers: [sh('true', { ports }), sh('true', { name: 'other', ports })] });
      expect(events.map(({ reason }) => reason)).to.eql(['Created', 'Created']);
    }));

  it('are warned of exactly the ports that containers cannot bind', async () => {
    const firstOpen = Number(readFileSync('/proc/sys/net/ipv4/ip_unprivileged_port_start', 'utf8'));
    const ports = [981, await freePort()].map((containerPort) => ({ containerPort }));
    const { events } = await run({ containers: [sh('true', { ports })] }, { launcher: inApptainer });
    const warnings = events.filter(({ reason }) => reason === 'PrivilegedPort');
    expect(warnings.map(({ message }) => message.split(' ')[1])).to.eql(firstOpen > 981 ? ['981/TCP'] : []);
  });

  it("can tell their own callers from a stranger's", () =>
    listening(async (port, server) => {
      const caller = connect(port, '127.0.0.1');
      const [accepted] = await once(server, 'connection');
      const verdicts = [[process.pid], []].map((pids) => new PodSockets(() => pids).isOwnCaller(accepted));
      expect(await Promise.all(verdicts).finally(() => caller.destroy())).to.eql([true, false]);
    }));

  it('spell each address in one way', () => {
    const spellings = ['::ffff:127.0.0.1', '0000:0000:0000:0000:0000:0000:0000:0001', 'FE80::01%eth0', '10.0.0.1'];
    expect(spellings.map(canonicalAddress)).to.eql(['127.0.0.1', '::1', 'fe80::1', '10.0.0.1']);
  });
});
