import { freePort, IDLE, main, ready, sh, summary } from '../../support/index.js';
import { scratch, withScratch } from '../parts.js';

export default {
  'http-readiness-turns-on-and-off': async (t) => {
    const port = await freePort();
    const serve = `mkdir /tmp/www; httpd -p 127.0.0.1:${port} -h /tmp/www`;
    await t.pod({
      containers: [
        sh(`${serve}; sleep 3; touch /tmp/www/ok; sleep 6; rm /tmp/www/ok; ${IDLE}`, {
          readinessProbe: {
            httpGet: { host: '127.0.0.1', port, path: '/ok' },
            periodSeconds: 1,
            failureThreshold: 1,
          },
        }),
      ],
    });
    await t.wait(ready);
    return { ...summary(await t.wait((pod) => !ready(pod))), event: (await t.event('Unhealthy')).type };
  },

  'liveness-restarts-the-container': async (t) => {
    await t.pod({
      restartPolicy: 'Always',
      volumes: [scratch],
      containers: [
        sh(`[ -f /scratch/ran ] && touch /tmp/alive; touch /scratch/ran; ${IDLE}`, {
          livenessProbe: {
            exec: { command: ['ls', '/tmp/alive'] },
            initialDelaySeconds: 2,
            periodSeconds: 1,
            failureThreshold: 2,
          },
          ...withScratch,
        }),
      ],
    });
    return summary(await t.wait((pod) => main(pod)?.restartCount > 0 && ready(pod)));
  },
};
