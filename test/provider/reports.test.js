import { expect } from 'chai';
import fc from 'fast-check';
import { RemoteProvider, serveProvider } from 'podferry';
import { damagedReports } from '../common/damaged-reports.js';
import { aborted, TOKEN } from '../link/link.js';
import { IDLER, withNode } from '../node/reliability/harness.js';
import { ended, ready, together, until } from '../support/index.js';

const DAMAGED_PODS = ['a', 'b', 'c'];
const REPORTS_PER_POD = 40;

/** A provider whose reports are whatever the test sets. Pods start as running. */
function scriptedProvider() {
  const reports = new Map();
  const watchers = new Set();
  const script = {
    lists: 0,
    set(uid, report) {
      reports.set(uid, report);
      for (const watcher of watchers) watcher(report);
    },
    async createPod({ uid, namespace, name }) {
      if (!reports.has(uid)) script.set(uid, inState({ uid, namespace, name }, { running: {} }));
    },
    deletePod: async ({ uid }) => void reports.delete(uid),
    async listPods() {
      script.lists += 1;
      return [...reports.values()];
    },
    async watchPods(report, { signal }) {
      watchers.add(report);
      reports.forEach((each) => report(each));
      await aborted(signal);
      watchers.delete(report);
    },
  };
  return script;
}

const namesOf = ({ metadata: { uid, namespace, name } }) => ({ uid, namespace, name });
const inState = (names, state) => ({ ...names, containers: [{ name: 'main', state }] });

/** A test body that gets a rig whose node runs the scripted provider. */
const withScript = ({ overLink, polled }, work) =>
  withNode({ started: false }, async (rig) => {
    const script = Object.assign(scriptedProvider(), polled && { watchPods: undefined });
    const executor = overLink && (await serveProvider(script, { token: TOKEN }));
    const remote = overLink && new RemoteProvider({ url: executor.url, token: TOKEN });
    try {
      await rig.start({ provider: remote || script, pollSeconds: 0.02 });
      await work(rig, script);
    } finally {
      await rig.stop();
      if (overLink) await Promise.all([remote.close(), executor.close()]);
    }
  });

describe('a report of any shape', () => {
  const it = together(4);
  const ways = {
    'listed in process': { polled: true },
    'pushed in process': {},
    'listed over the link': { overLink: true, polled: true },
    'pushed over the link': { overLink: true },
  };

  for (const [way, how] of Object.entries(ways)) {
    it(
      `crashes no node and stalls no other pod, ${way}`,
      withScript(how, async ({ t }, script) => {
        const run = async (name) => {
          await t.pod(IDLER, { name });
          return namesOf(await t.wait(ready, name));
        };
        const [healthy, named, ...damaged] = await Promise.all(['healthy', 'named', ...DAMAGED_PODS].map(run));
        const samples = damaged.map((names, seed) =>
          fc.sample(damagedReports(names), { seed, numRuns: REPORTS_PER_POD }),
        );
        for (let round = 0; round < REPORTS_PER_POD; round += 1) {
          damaged.forEach(({ uid }, index) => script.set(uid, samples[index][round]));
          const listed = script.lists;
          if (how.polled) await until('the next list', () => script.lists > listed);
          else await t.get('healthy');
        }

        script.set('nobody', null);
        script.set(named.uid, inState(named, { terminated: { exitCode: '0' } }));
        await run('later');
        script.set(healthy.uid, inState(healthy, { terminated: { exitCode: 0 }, running: null }));
        expect((await t.wait(ended, 'healthy')).status.phase).to.equal('Succeeded');
        const warningsOf = async (name) =>
          (await t.events()).filter(
            ({ involvedObject, message }) => involvedObject.name === name && /not valid/.test(message),
          );
        const [warning, ...more] = await until('the warning', async () => {
          const warnings = await warningsOf('named');
          return warnings.length > 0 && warnings;
        });
        expect(warning.message).to.include('containers[0].state.terminated.exitCode: expected number, received string');
        expect([...more, ...(await warningsOf('healthy'))]).to.deep.equal([]);
        expect((await t.get('named')).status.phase).to.equal('Running');
      }),
    );
  }
});
