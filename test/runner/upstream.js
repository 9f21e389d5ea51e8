import { expect } from 'chai';
import { ended, mount, sh } from '../support/index.js';

export const field = (fieldPath) => ({ fieldRef: { fieldPath } });

/** One pod for all its cases. Each script has a shell of its own, with its `mounted` volumes' paths as $0, $1. */
async function runAll(t, name, spec, cases) {
  const all = (key) => cases.flatMap(({ parts }) => parts[key] ?? []);
  const own = cases.map(({ parts: { mounted = [], subPath } }, i) =>
    mounted.map((source, j) => ({ name: `v${i}-${j}`, source, subPath })),
  );
  const scripts = cases.map(
    (_, i) => `sh -c "\${${i + 1}}" ${own[i].map((volume) => `/${volume.name}`).join(' ')} 2>&1; echo ---`,
  );
  const main = sh(scripts.join('\n'), {
    args: ['sh', ...cases.map(({ script }) => script)],
    env: all('env'),
    envFrom: all('envFrom'),
    volumeMounts: [
      ...all('volumeMounts'),
      ...own.flat().map((volume) => mount(volume.name, `/${volume.name}`, { subPath: volume.subPath })),
    ],
  });
  const volumes = [...all('volumes'), ...own.flat().map((volume) => ({ name: volume.name, ...volume.source }))];
  await t.pod({ ...spec, volumes, containers: [main, ...all('containers')] }, { name });
  return { pod: await t.wait(ended, name), outputs: (await t.logs('main', [], name)).split('---\n') };
}

/**
 * Gives a function that adds a test to the pod called `name`: a title, a script, its output (or a function of the
 * Pod) and its parts of the spec.
 */
export function inCases(it, namespace, name, spec) {
  const cases = [];
  let run;
  return (title, script, expected, parts = {}) => {
    const index = cases.push({ script, parts }) - 1;
    it(title, async () => {
      run ??= runAll(namespace(), name, spec, cases);
      const { pod, outputs } = await run;
      expect(outputs[index]?.trimEnd()).to.equal(typeof expected === 'function' ? expected(pod) : expected);
    });
  };
}
