import { IDLE, sh, summary } from '../../support/index.js';
import { sha } from '../parts.js';

export default {
  'tail-limit-and-timestamps': async (t) => {
    await t.run({ containers: [sh('seq 1 5')] });
    const stamped = await t.logs('main', ['--timestamps', '--tail=1']);
    return {
      tail: await t.logs('main', ['--tail=2']),
      none: await t.logs('main', ['--tail=0']),
      limit: await t.logs('main', ['--limit-bytes=3']),
      stamped: stamped.replace(/^\d{4}-\d\d-\d\dT[\d:]{8}\.\d{9}(Z|[+-]\d\d:\d\d)/, 'TIME'),
    };
  },

  'follow-ends-with-the-container': async (t) => {
    await t.pod({ containers: [sh('for i in 1 2 3 4; do echo $i; sleep 1; done')] });
    await t.wait((pod) => pod.status.phase !== 'Pending');
    return t.logs('main', ['--follow']);
  },

  'long-lines-and-no-final-newline': async (t) => {
    await t.run({ containers: [sh('head -c 100000 /dev/zero | tr "\\0" x; echo; seq 1 20000; printf last; sleep 3')] });
    return sha(await t.logs());
  },

  'container-not-started': async (t) => {
    await t.pod({ initContainers: [sh(IDLE, { name: 'first' })], containers: [sh('true')] });
    const pod = await t.wait((p) => p.status.initContainerStatuses?.[0].state.running);
    const { code, stderr } = await t.kubectl(['logs', 'p', '-c', 'main']);
    return { ...summary(pod), code, stderr };
  },
};
