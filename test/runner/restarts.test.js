import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { Readable } from 'node:stream';
import { install } from '@sinonjs/fake-timers';
import { expect } from 'chai';
import { oomKills } from '#lib/runner/supervisor/oom.js';
import { StatusBoard } from '#lib/runner/supervisor/status-board.js';
import { parseSignal } from '#lib/runner/supervisor/stop-signal.js';
import { SupervisedContainer } from '#lib/runner/supervisor/supervised-container.js';
import { sh, tempDir } from '../support/index.js';
import { onHost, resolvedPod } from './harness.js';

describe("the runner's restarts, by a driven clock", () => {
  let clock;
  beforeEach(() => {
    clock = install({ now: 0, toFake: ['Date', 'setTimeout', 'clearTimeout'] });
  });
  afterEach(() => clock.uninstall());

  /** Runs a container whose runs last so many seconds and fail; gives the waits between them, and what it reported. */
  async function crashLoop(runSeconds) {
    const resolved = resolvedPod({ containers: [sh('')] });
    const messages = new Set();
    const board = new StatusBoard(
      async ({ containers: [{ state } = {}] }) => state?.waiting && messages.add(state.waiting.message),
    );
    const waits = [];
    let endedMs;
    let exit;
    const launcher = async () => {
      if (endedMs !== undefined) waits.push((Date.now() - endedMs) / 1000);
      const exited = new Promise((resolve) => {
        exit = resolve;
      });
      return { stdout: Readable.from([]), stderr: Readable.from([]), exited, release: () => '' };
    };
    const log = { stream: () => undefined, close: async () => true };
    const container = new SupervisedContainer(resolved.pod.spec.containers[0], 'Always', {
      inbox: { orders: { resolved, plan: { launcher: onHost() } } },
      board,
      launcher,
      network: {},
      isFolderAway: async () => false,
      logs: { open: async () => log },
      volumes: { mountsFor: () => [] },
    });
    container.begin();
    for (const [attempt, seconds] of runSeconds.entries()) {
      for (;;) {
        const [report] = board.status.containers;
        if (report?.state.running && report.restartCount >= attempt) break;
        await board.flush();
        if (report?.state.waiting) clock.next();
        await new Promise(setImmediate);
      }
      endedMs = clock.tick(seconds * 1000);
      if (attempt === runSeconds.length - 1) container.stop(0, new Promise(() => undefined));
      exit(1);
    }
    await container.finished;
    return {
      waits,
      messages: [...messages].map((message) => message.replace(resolved.uid, 'UID')),
      events: board.status.events,
    };
  }

  it('restarts at once, then doubles the wait up to five minutes', async () => {
    const { waits, messages } = await crashLoop(Array(9).fill(1));
    expect(waits).to.eql([0, 10, 20, 40, 80, 160, 300, 300]);
    expect(messages).to.eql(
      ['10s', '20s', '40s', '1m20s', '2m40s', '5m0s'].map(
        (wait) => `back-off ${wait} restarting failed container=main pod=p_test(UID)`,
      ),
    );
  });

  it('starts the back-off afresh after a run of over ten minutes', async () => {
    expect((await crashLoop([1, 1, 600, 601, 1, 1])).waits).to.eql([0, 10, 20, 0, 10]);
  });

  it('numbers events, keeps the latest fifty, and thins out repeats', () => {
    const board = new StatusBoard(async () => undefined);
    for (let second = 0; second < 7200; second++, clock.tick(1000))
      board.event({ type: 'Warning', reason: 'Unhealthy', message: 'x'.repeat(2000) });
    expect(board.status.events).to.have.length(50);
    expect(board.status.events.at(-1)).to.include({ sequence: 5 + 119, message: 'x'.repeat(1024) });
  });
});

describe('the name of a stop signal', () => {
  it('is read as container runtimes read it', () => {
    const names = { SIGQUIT: 3, quit: 3, 9: 9, 'SIGRTMIN+3': 37, 'RTMAX-1': 63, SIGNONE: undefined, 0: undefined };
    for (const [name, number] of Object.entries(names)) expect(parseSignal(name), name).to.equal(number);
  });
});

describe('the count of out-of-memory kills', () => {
  const hostWith = (content) => {
    const root = tempDir();
    for (const [path, text] of Object.entries(content)) {
      mkdirSync(dirname(join(root, path)), { recursive: true });
      writeFileSync(join(root, path), text);
    }
    return root;
  };

  it('is read from either version of control groups', () => {
    const version1 = {
      'proc/self/cgroup': '4:memory:/job\n0::/\n',
      'sys/fs/cgroup/memory/job/memory.oom_control': 'oom_kill_disable 0\noom_kill 2\n',
    };
    const version2 = { 'proc/self/cgroup': '0::/job\n', 'sys/fs/cgroup/job/memory.events': 'oom 4\noom_kill 3\n' };
    expect([version1, version2, {}].map((content) => oomKills(hostWith(content)))).to.eql([2, 3, 0]);
  });
});
