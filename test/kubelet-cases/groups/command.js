import { ENTRYPOINT_IMAGE, IMAGE, sh } from '../../support/index.js';

export default {
  'image-defaults': (t) => t.output({ containers: [{ name: 'main', image: ENTRYPOINT_IMAGE }] }),

  'args-replace-cmd': (t) =>
    t.output({ containers: [{ name: 'main', image: ENTRYPOINT_IMAGE, args: ['two  spaces', '*', '$HOME'] }] }),

  'image-env-and-workdir': (t) =>
    t.output({
      containers: [
        sh('echo $FROM_IMAGE $SHADOWED; pwd', { image: ENTRYPOINT_IMAGE, env: [{ name: 'SHADOWED', value: 'pod' }] }),
      ],
    }),

  'arguments-stay-whole': (t) =>
    t.output({
      containers: [
        {
          name: 'main',
          image: IMAGE,
          workingDir: '/tmp',
          command: ['sh', '-c', 'pwd; printf "[%s]\\n" "$@"', 'sh'],
          args: ['', 'a b', "it's", '"q"', 'x\n#SBATCH --y', '`id`', '--help'],
        },
      ],
    }),

  'root-filesystem-is-writable-and-private': (t) =>
    t.run({
      initContainers: [sh('mkdir /made && echo x > /made/f && echo x > /tmp/f && echo wrote', { name: 'first' })],
      containers: [sh('ls /made/f /tmp/f 2>/dev/null | wc -l')],
    }),
};
