import { main, mount, sh, summary } from '../../support/index.js';
import { EVERY_BYTE, fromField, scratch, withScratch } from '../parts.js';

export default {
  'secret-and-configmap-bytes': async (t) => {
    await t.create('secrets', 's', { data: { bin: EVERY_BYTE.toString('base64') } });
    await t.create('configmaps', 'c', {
      data: { text: 'a\r\n\nb\n', none: '' },
      binaryData: { bin: EVERY_BYTE.toString('base64') },
    });
    return t.output({
      volumes: [
        { name: 's', secret: { secretName: 's' } },
        { name: 'c', configMap: { name: 'c' } },
      ],
      containers: [
        sh('sha256sum /s/* /deep/c/*; touch /s/new 2>/dev/null || echo read-only', {
          volumeMounts: [mount('s', '/s'), mount('c', '/deep/c')],
        }),
      ],
    });
  },

  'items-and-modes': async (t) => {
    await t.configMap('c', { run: '#!/bin/sh\necho ran\n', key: 'k', left: 'out' });
    const items = [
      { key: 'run', path: 'bin/run.sh', mode: 0o755 },
      { key: 'key', path: 'key' },
    ];
    return t.output({
      volumes: [{ name: 'c', configMap: { name: 'c', defaultMode: 0o400, items } }],
      containers: [sh('ls /c; stat -Lc %a /c/bin/run.sh /c/key; /c/bin/run.sh', { volumeMounts: [mount('c', '/c')] })],
    });
  },

  'projected-and-downward': async (t) => {
    await t.configMap('c', { a: 'from map\n' });
    await t.secret('s', { b: 'from secret\n' });
    const downwardAPI = {
      items: [
        { path: 'labels', fieldRef: { fieldPath: 'metadata.labels' } },
        { path: 'mem', resourceFieldRef: { containerName: 'main', resource: 'limits.memory', divisor: '1Mi' } },
      ],
    };
    const sources = [
      { configMap: { name: 'c' } },
      { secret: { name: 's' } },
      { downwardAPI },
      { secret: { name: 'none', optional: true } },
    ];
    return t.output(
      {
        volumes: [{ name: 'v', projected: { sources } }],
        containers: [
          sh('cd /v; ls; cat a b labels; echo; cat mem', {
            volumeMounts: [mount('v', '/v')],
            resources: { limits: { memory: '128Mi' } },
          }),
        ],
      },
      { labels: { zone: 'b', app: 'a' } },
    );
  },

  'sub-paths': async (t) => {
    await t.configMap('c', { 'app.conf': 'setting\n' });
    const volumeMounts = [
      mount('c', '/etc/app.conf', { subPath: 'app.conf' }),
      mount('scratch', '/mine', { subPathExpr: 'runs/$(POD)' }),
      mount('scratch', '/all'),
    ];
    return t.output({
      volumes: [{ name: 'c', configMap: { name: 'c' } }, scratch],
      containers: [
        sh('cat /etc/app.conf; ls /etc/passwd; echo hi > /mine/f; cat /all/runs/p/f', {
          volumeMounts,
          env: [fromField('POD', 'metadata.name')],
        }),
      ],
    });
  },

  'empty-dir-is-shared': (t) =>
    t.run({
      volumes: [scratch],
      containers: [
        sh('until [ -f /in/f ]; do sleep 0.1; done; cat /in/f; touch /in/g 2>/dev/null || echo read-only', {
          volumeMounts: [mount('scratch', '/in', { readOnly: true })],
        }),
        sh('echo passed > /scratch/t; mv /scratch/t /scratch/f', { name: 'writer', ...withScratch }),
      ],
    }),

  'missing-source-is-reported-then-heals': async (t) => {
    await t.pod({
      volumes: [{ name: 'c', configMap: { name: 'late' } }],
      containers: [sh('cat /c/k', { volumeMounts: [mount('c', '/c')] })],
    });
    const { type, message } = await t.event('FailedMount');
    const stuck = summary(await t.wait(main));
    await t.configMap('late', { k: 'arrived' });
    return { type, message, stuck, then: await t.outcome() };
  },
};
