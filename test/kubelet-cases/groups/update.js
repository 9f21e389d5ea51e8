import { mount, sh } from '../../support/index.js';
import { fromConfigMap } from '../parts.js';

export default {
  'configmap-reaches-a-running-pod': async (t) => {
    await t.configMap('c', { k: 'old' });
    await t.pod({
      volumes: [{ name: 'c', configMap: { name: 'c' } }],
      containers: [
        sh('echo up; until grep -q new /c/k; do sleep 0.2; done; echo $V $(cat /c/k /one)', {
          env: [fromConfigMap('V', 'c', 'k')],
          volumeMounts: [mount('c', '/c'), mount('c', '/one', { subPath: 'k' })],
        }),
      ],
    });
    await t.logged(/up/);
    await t.patch('configmaps', 'c', { data: { k: 'new' } });
    return t.outcome();
  },
};
