import { setTimeout as sleep } from 'node:timers/promises';
import { IMAGE, main, sh, summary, waitingFor } from '../../support/index.js';
import { fromConfigMap, fromField, TOKEN_DIR } from '../parts.js';

const fromSecret = (name, secret, key, rest) => ({ name, valueFrom: { secretKeyRef: { name: secret, key, ...rest } } });
const fromResource = (name, resource, divisor) => ({ name, valueFrom: { resourceFieldRef: { resource, divisor } } });

export default {
  'secret-and-configmap-keys': async (t) => {
    await t.secret('tracking', { username: 'ada', password: 'p@ss' });
    await t.configMap('tuning', { batch: '512' });
    const env = [
      fromSecret('U', 'tracking', 'username'),
      fromSecret('P', 'tracking', 'password'),
      fromConfigMap('B', 'tuning', 'batch'),
    ];
    return t.run({
      automountServiceAccountToken: false,
      containers: [sh(`echo "$U $P $B"; ls ${TOKEN_DIR} 2>/dev/null | wc -l`, { env })],
    });
  },

  'values-stay-text': async (t) => {
    await t.secret('s', { k: 'a"b\'c `id` $(id) $HOME ; \\n,x=y\nsecond line \u00e9\u4e16\n' });
    const env = [fromSecret('V', 's', 'k'), { name: 'JSON', value: '{"a": ["b c", "$d"]}' }, { name: 'EMPTY' }];
    return t.output({ containers: [sh('printf "[%s]\\n" "$V" "$JSON" "${EMPTY-unset}"', { env })] });
  },

  'from-with-prefix-and-precedence': async (t) => {
    await t.configMap('c', { A: 'map', B: 'map', C: 'map' });
    await t.secret('s', { B: 'secret', C: 'secret' });
    const envFrom = [
      { configMapRef: { name: 'c' } },
      { secretRef: { name: 's' } },
      { prefix: 'X_', configMapRef: { name: 'c' } },
    ];
    return t.output({ containers: [sh('echo $A $B $C $X_A', { envFrom, env: [{ name: 'C', value: 'literal' }] })] });
  },

  'optional-sources-stay-unset': async (t) => {
    await t.secret('s', { other: '1' });
    const optional = { optional: true };
    const env = [
      fromSecret('A', 'none', 'k', optional),
      fromSecret('B', 's', 'k', optional),
      fromConfigMap('C', 'none', 'k', optional),
    ];
    return t.output({
      containers: [
        sh('echo ${A-unset} ${B-unset} ${C-unset}', { env, envFrom: [{ secretRef: { name: 'none', ...optional } }] }),
      ],
    });
  },

  'missing-secret-is-reported-then-heals': async (t) => {
    await t.pod({ containers: [sh('echo $V', { env: [fromSecret('V', 'late', 'k')] })] });
    const stuck = await t.wait(waitingFor('CreateContainerConfigError'));
    const { type } = await t.event('Failed');
    await t.secret('late', { k: 'arrived' });
    return { stuck: summary(stuck), message: main(stuck).state.waiting.message, type, then: await t.outcome() };
  },

  'missing-key-is-reported': async (t) => {
    await t.configMap('c', { other: '1' });
    await t.pod({ containers: [sh('true', { env: [fromConfigMap('V', 'c', 'k')] })] });
    return main(await t.wait(waitingFor('CreateContainerConfigError'))).state.waiting.message.replace(
      t.name,
      'NAMESPACE',
    );
  },

  'field-refs': async (t) => {
    const paths = [
      'metadata.name',
      "metadata.labels['app']",
      "metadata.annotations['note']",
      'spec.serviceAccountName',
      'metadata.namespace',
      'metadata.uid',
      'spec.nodeName',
    ];
    const env = paths.map((path, i) => fromField(`F${i}`, path));
    const { log } = await t.output(
      { containers: [sh('echo "$F0|$F1|$F2|$F3|$F4|$F5|$F6"', { env })] },
      { labels: { app: 'sim' }, annotations: { note: 'two words' } },
    );
    return log
      .replace(t.name, 'NAMESPACE')
      .replace((await t.get()).metadata.uid, 'UID')
      .replace(t.node, 'NODE');
  },

  'resource-field-refs': (t) =>
    t.output({
      containers: [
        sh('echo $A $B $C $D', {
          resources: { requests: { cpu: '250m', memory: '100M' }, limits: { cpu: '1250m', memory: '256Mi' } },
          env: [
            fromResource('A', 'limits.cpu'),
            fromResource('B', 'requests.cpu', '1m'),
            fromResource('C', 'limits.memory'),
            fromResource('D', 'requests.memory', '1Mi'),
          ],
        }),
      ],
    }),

  'references-expand-in-order': (t) =>
    t.output({
      containers: [
        {
          name: 'main',
          image: IMAGE,
          command: ['echo'],
          args: ['$(B)', '$$(A)', '$(NONE)', '$A', '$(C)', 'x$(A)$(A)y'],
          env: [
            { name: 'C', value: '$(A)' },
            { name: 'A', value: 'one' },
            { name: 'B', value: '$(A)-two' },
          ],
        },
      ],
    }),

  'service-links': async (t) => {
    const { spec } = await t.create('services', 'my-db', { spec: { ports: [{ name: 'sql', port: 5432 }] } });
    await sleep(1000);
    const { log } = await t.output({
      containers: [
        sh('env | grep ^MY_DB | sort; [ -n "$KUBERNETES_SERVICE_HOST" -a -n "$KUBERNETES_SERVICE_PORT" ] && echo api'),
      ],
    });
    return log.replaceAll(spec.clusterIP, 'IP');
  },
};
