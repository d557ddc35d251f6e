"""Print the functions in a Salt source tree whose caller's input chooses or becomes what runs.

    salt_dispatch.py FOLDER_OF_THE_PACKAGE_SALT

It follows each parameter through assignments and calls to a place where Salt looks a function up, renders a
template, compiles states or starts a shell. It also finds aliases, and the runners that publish to minions.
"""

import ast
import json
import sys
import warnings
from collections import defaultdict
from pathlib import Path

warnings.simplefilter("ignore")

KINDS = {"modules": "local", "runners": "runner", "wheel": "wheel", "states": "state", "utils": "utils"}
LOADERS = {"__salt__", "__wire_salt__", "__states__", "__runner__", "TEMPLATE_REGISTRY"}
# The arguments of these are rendered, compiled or run.
RENDERERS = {
    *("compile_template", "compile_template_str", "render_jinja_tmpl", "from_string", "Template"),
    *("eval", "exec", "call_high", "call_chunks", "call_template", "call_template_str", "verify_data"),
}
# By method of one of Salt's clients, the position of the function's name.
CLIENT_CALLS = dict.fromkeys(["cmd", "cmd_iter", "cmd_iter_no_block", "cmd_async", "cmd_batch", "run_job"], 1)
MINION_CLIENTS = {"LocalClient", "get_local_client", "SSHClient"}
# A parameter with such a name is often handed to another process, where nothing can follow it.
TELLING_NAMES = {"fun", "func", "function", "m_fun", "cmd", "command", "commands", "code", "script"}
# All of the `**kwargs` of a function, as opposed to one key of them.
REST = "**"


def last_name(node):
    return getattr(node, "id", None) or getattr(node, "attr", None)


def constant(node):
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def is_loader(node):
    return last_name(node) in LOADERS or (isinstance(node, ast.Attribute) and node.attr == "functions")


def is_partly_fixed(name):
    """As in `f"saltutil.sync_{kind}"`, which chooses among functions that do one thing."""
    formatted = getattr(getattr(name, "func", None), "value", None)
    texts = [constant(part) or "" for part in getattr(name, "values", [formatted])]
    return any(letter.isalpha() for letter in "".join(texts))


class Function:
    def __init__(self, module, node):
        self.module, self.node, self.nodes = module, node, list(ast.walk(node))
        self.positional = [arg.arg for arg in node.args.posonlyargs + node.args.args]
        self.named = self.positional + [arg.arg for arg in node.args.kwonlyargs]
        self.sources = defaultdict(set, {name: {name} for name in self.named})
        if node.args.vararg:
            self.sources[node.args.vararg.arg] = {"*"}
        if node.args.kwarg:
            self.sources[node.args.kwarg.arg] = {REST}
        self.calls = [inner for inner in self.nodes if isinstance(inner, ast.Call)]
        self.parameters = set()
        self.publishes = any(last_name(call.func) in MINION_CLIENTS for call in self.calls)
        for _ in range(3):
            self.follow_assignments()
        self.find_sinks()

    def inputs(self, node):
        """The parameters that an expression's value comes from."""
        if isinstance(node, ast.Name):
            return self.sources[node.id]
        holder, key = None, None
        if isinstance(node, ast.Subscript):
            holder, key = node.value, constant(node.slice)
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Subscript):
            # What another of Salt's functions returns comes from the host.
            return set()
        elif isinstance(node, ast.Call) and last_name(node.func) in ("get", "pop") and node.args:
            holder, key = getattr(node.func, "value", None), constant(node.args[0])
        if holder and key and REST in self.inputs(holder):
            return {key}
        return set().union(*map(self.inputs, ast.iter_child_nodes(node)))

    def follow_assignments(self):
        for node in self.nodes:
            if isinstance(node, ast.Assign):
                targets, value = node.targets, node.value
            elif isinstance(node, ast.AugAssign):
                targets, value = [node.target], node.value
            elif isinstance(node, ast.For | ast.comprehension):
                targets, value = [node.target], node.iter
            elif isinstance(node, ast.Call) and last_name(node.func) in ("append", "extend", "update"):
                targets, value = [getattr(node.func, "value", node.func)], ast.Tuple(node.args)
            else:
                continue
            for target in targets:
                for part in getattr(target, "elts", [target]):
                    while isinstance(part, ast.Subscript):
                        part = part.value
                    if isinstance(part, ast.Name) and not part.id.startswith("__"):
                        self.sources[part.id] = self.sources[part.id] | self.inputs(value)

    def find_sinks(self):
        for node in self.nodes:
            if isinstance(node, ast.Subscript) and is_loader(node.value) and not is_partly_fixed(node.slice):
                self.parameters |= self.inputs(node.slice)
            elif constant(node) == "function" and self.node.args.kwarg and self.module.kind != "utils":
                self.parameters.add("function")
        for call in self.calls:
            name, owner = last_name(call.func), last_name(getattr(call.func, "value", None))
            keywords = {keyword.arg: keyword.value for keyword in call.keywords}
            if name == "get" and owner and is_loader(call.func.value):
                self.parameters |= self.inputs(ast.Tuple(call.args[:1]))
            elif name in RENDERERS and owner != "string":
                texts = [value for key, value in keywords.items() if key in ("input_data", None)]
                self.parameters |= self.inputs(ast.Tuple([*call.args[:1], *texts]))
            elif name in CLIENT_CALLS and owner:
                # A client for the master or for this minion takes no target.
                at = 1 if self.publishes else 0
                self.parameters |= self.inputs(
                    ast.Tuple([*call.args[at : at + 1], keywords.get("fun", ast.Pass())])
                )
        for node in self.nodes:
            # A load that the master or the minion's scheduler runs later.
            if isinstance(node, ast.Dict) and self.module.kind != "utils":
                for key, value in zip(node.keys, node.values, strict=True):
                    if constant(key) in ("fun", "function"):
                        self.parameters |= self.inputs(value)

    def learn(self, tree):
        """Takes over what is known of the functions that it calls. Tells whether that was news."""
        before = (len(self.parameters), self.publishes)
        for call in self.calls:
            for callee in tree.callees(self.module, call.func):
                self.publishes |= callee.publishes
                for at, value in enumerate(call.args):
                    name = callee.positional[at] if at < len(callee.positional) else "*"
                    if name in callee.parameters or (isinstance(value, ast.Starred) and callee.parameters):
                        self.parameters |= self.inputs(value)
                for keyword in call.keywords:
                    if keyword.arg is None and REST in self.inputs(keyword.value):
                        given = {*callee.positional[: len(call.args)], *(own.arg for own in call.keywords)}
                        self.parameters |= callee.parameters - given - {"*"}
                    elif keyword.arg in callee.parameters:
                        self.parameters |= self.inputs(keyword.value)
        return before != (len(self.parameters), self.publishes)


class Module:
    def __init__(self, kind, path):
        self.kind, self.file, self.name = kind, path.stem, path.stem
        self.functions, self.aliases, self.renamed = {}, {}, {}
        self.other_names = []
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.FunctionDef):
                self.functions[node.name] = Function(self, node)
            elif isinstance(node, ast.Assign):
                self.read_assignment(node)
        if virtual := self.functions.get("__virtual__"):
            returned = [constant(node.value) for node in virtual.nodes if isinstance(node, ast.Return)]
            self.name = next(filter(None, returned), self.name)

    def read_assignment(self, node):
        value = node.value
        for target in filter(None, (getattr(target, "id", None) for target in node.targets)):
            if target == "__virtualname__":
                self.name = constant(value) or self.name
            elif target == "__virtual_aliases__":
                self.other_names = list(map(constant, value.elts))
            elif target == "__func_alias__" and isinstance(value, ast.Dict):
                self.renamed = dict(zip(map(constant, value.keys), map(constant, value.values), strict=True))
            elif isinstance(value, ast.Call) and last_name(value.func) == "alias_function":
                self.aliases[target] = last_name(value.args[0])
            elif isinstance(value, ast.Name) and value.id in self.functions:
                self.aliases[target] = value.id

    def public_name(self, name):
        return f"{self.name}.{self.renamed.get(name, name)}"

    def find(self, name):
        return self.functions.get(self.aliases.get(name, name))


class Tree:
    def __init__(self, root):
        paths = [
            (kind, path)
            for folder, kind in KINDS.items()
            for path in sorted((root / folder).glob("[a-z]*.py"))
        ]
        self.modules = [Module(kind, path) for kind, path in paths]
        self.by_file = {(module.kind, module.file): module for module in self.modules}
        self.by_name = defaultdict(list)
        for module in self.modules:
            for name in [*module.functions, *module.aliases]:
                if module.find(name) and not name.startswith("_"):
                    self.by_name[module.kind, module.public_name(name)].append(module.find(name))
        # The file client renders this one, outside of any module.
        for function in self.by_name["local", "cp.get_template"]:
            function.parameters.add("template")
        functions = [function for module in self.modules for function in module.functions.values()]
        while sum(function.learn(self) for function in functions):
            pass

    def callees(self, module, node):
        if isinstance(node, ast.Name):
            return filter(None, [module.find(node.id)])
        if isinstance(node, ast.Subscript):
            own = module.kind if module.kind in ("runner", "wheel") else "local"
            kind = {"__salt__": own, "__states__": "state", "__utils__": "utils"}.get(last_name(node.value))
            return self.by_name.get((kind, constant(node.slice)), [])
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Attribute):
            other = self.by_file.get((KINDS.get(last_name(node.value.value)), node.value.attr))
            return filter(None, [other and other.find(node.attr)])
        return []

    def findings(self):
        for (kind, name), functions in self.by_name.items():
            for function in functions:
                if kind == "utils":
                    continue
                first = function.module.public_name(function.node.name)
                yield {
                    "kind": kind,
                    "name": name,
                    "alias_of": first if first != name and not function.node.name.startswith("_") else None,
                    "signature": function.positional,
                    "inputs": sorted(function.parameters | TELLING_NAMES & {*function.named}),
                    "publishes": function.publishes,
                    "module_aliases": function.module.other_names,
                }


json.dump(list(Tree(Path(sys.argv[1])).findings()), sys.stdout)
