import { manifest } from './manifest.js';
import type { ProjectTemplate } from './templates.js';

const json = (value: object): string => `${JSON.stringify(value, null, 2)}\n`;

const versionsOf = (...names: string[]): Record<string, string | undefined> =>
  Object.fromEntries(names.map((name) => [name, manifest.dependencies[name] ?? manifest.devDependencies[name]]));

const packageJson = (name: string, tarball: string, template: ProjectTemplate): string =>
  json({
    name,
    version: '0.1.0',
    private: true,
    type: 'module',
    exports: './dist/index.js',
    files: ['dist', 'vendor'],
    scripts: {
      build: 'tsc',
      test: 'tsc && mocha --enable-source-maps',
      doctor: 'tsc && podferry doctor --config podferry.yaml',
      start: 'tsc && exec podferry node --config podferry.yaml',
    },
    dependencies: { podferry: `file:${tarball}`, ...versionsOf('zod', ...template.dependencies) },
    devDependencies: versionsOf('mocha', 'typescript', ...template.devDependencies),
  });

const TSCONFIG = json({
  compilerOptions: {
    target: 'es2023',
    module: 'nodenext',
    types: ['node'],
    rootDir: 'src',
    outDir: 'dist',
    strict: true,
    declaration: true,
    sourceMap: true,
    skipLibCheck: true,
  },
  include: ['src'],
});

const config = (name: string, { options }: ProjectTemplate): string => `\
# yaml-language-server: $schema=node_modules/podferry/docs/config.schema.json
provider:
  module: ./dist/index.js
  options:
    ${options.join('\n    ')}
node:
  name: ${name}
  server:
    port: 0 # any free port
`;

const readme = (name: string, tarball: string, { about }: ProjectTemplate): string => `# ${name}

${about.join('\n')}

\`\`\`sh
npm install
npm test          # the provider contract; needs no cluster
npm run doctor    # checks podferry.yaml and the cluster of your kubeconfig
npm start         # joins that cluster as the node ${name}
\`\`\`

For a throwaway cluster, run \`npx --no podferry sandbox --provider memory\` in another terminal and export the
\`KUBECONFIG\` that it prints. Then, after \`npm start\`:

\`\`\`sh
kubectl run mine --image=none --restart=Never --overrides='{"spec":{"nodeName":"${name}"}}' --command -- echo hello
kubectl wait pod/mine --for=jsonpath={.status.phase}=Succeeded
kubectl logs mine
\`\`\`

The guide is \`node_modules/podferry/docs/plugins.md\`.
podferry is not on the npm registry, so this project carries it as \`${tarball}\`.
To upgrade, \`npm install\` a newer tarball.
`;

/** The files of a new plugin project, but for its provider and tests. `tarball` is where it keeps podferry. */
export function projectFiles(name: string, tarball: string, template: ProjectTemplate): Record<string, string> {
  return {
    'package.json': packageJson(name, tarball, template),
    'tsconfig.json': TSCONFIG,
    'podferry.yaml': config(name, template),
    'README.md': readme(name, tarball, template),
    '.gitignore': 'node_modules\ndist\n.pods\n',
  };
}
