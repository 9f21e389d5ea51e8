import js from '@eslint/js';
import stylistic from '@stylistic/eslint-plugin';
import { defineConfig } from 'eslint/config';
import globals from 'globals';
import tseslint from 'typescript-eslint';

const SHARED = ['pod-spec', 'common', 'provider'];

/** What each folder of lib may import. `cli` and `testing` may import any. */
const LAYERS = {
  node: SHARED,
  link: SHARED,
  interlink: ['link', ...SHARED],
  batch: ['pod-dir', ...SHARED],
  runner: ['pod-dir', ...SHARED],
  'pod-dir': SHARED,
  'pod-spec': ['common', 'provider'],
  common: ['provider'],
  provider: [],
};
const FOLDERS = [...Object.keys(LAYERS), 'testing', 'cli'];

const noExamples = {
  regex: '(^|/)examples/|^podferry(/|$)',
  message: 'lib reaches an example only by module name, at run time.',
};
const noKubernetesClient = {
  regex: '^@kubernetes/',
  allowTypeImports: true,
  message: 'Only lib/node/kube loads the Kubernetes client.',
};

function forbid(files, patterns) {
  return { files: [files], rules: { '@typescript-eslint/no-restricted-imports': ['error', { patterns }] } };
}

function otherLayers(folder) {
  const open = [folder, ...LAYERS[folder]];
  const closed = FOLDERS.filter((other) => !open.includes(other));
  return {
    regex: `^(\\.\\./)+(${closed.join('|')})/`,
    message: `lib/${folder} may import only: ${open.join(', ')}.`,
  };
}

const assignmentsInExpressions = {
  selector: 'AssignmentExpression:not(ExpressionStatement > *, ForStatement > .init, ForStatement > .update)',
  message: 'Give an assignment a statement of its own.',
};
const privateKeyword = {
  selector: '[accessibility="private"]:not([kind="constructor"])',
  message: 'Mark a private member with #.',
};

export default defineConfig(
  { ignores: ['dist'] },
  js.configs.recommended,
  {
    languageOptions: { globals: globals.node },
    plugins: { '@stylistic': stylistic },
    rules: {
      eqeqeq: 'error',
      'no-restricted-syntax': ['error', assignmentsInExpressions, privateKeyword],
      // Prettier owns the layout, but leaves long comments and strings as they are.
      '@stylistic/max-len': ['error', { code: 120 }],
    },
  },
  {
    files: ['**/*.ts'],
    extends: [tseslint.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      '@typescript-eslint/explicit-function-return-type': ['error', { allowExpressions: true }],
      '@typescript-eslint/no-non-null-assertion': 'error',
      // Hooks are async by contract, whether or not one implementation has anything to wait for.
      '@typescript-eslint/require-await': 'off',
    },
  },
  { files: ['test/**'], languageOptions: { globals: globals.mocha } },
  forbid('lib/**/*.ts', [noExamples]),
  Object.keys(LAYERS).map((folder) =>
    forbid(`lib/${folder}/**/*.ts`, [otherLayers(folder), noExamples, noKubernetesClient]),
  ),
  forbid('lib/node/kube/**/*.ts', [otherLayers('node'), noExamples]),
  forbid('examples/**/*.ts', [{ regex: '(^|/|#)lib/', message: 'Examples use the public entry points only.' }]),
);
