package canon

// CompileVersion gives external tests access to maps of earlier canonical forms.
var CompileVersion = compileVersion
